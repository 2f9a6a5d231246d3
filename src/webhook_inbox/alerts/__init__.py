"""Alerts: what the owner is told, and when."""
