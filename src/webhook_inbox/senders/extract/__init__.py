"""Reads the events, and the reply, from a delivery."""
