"""Checks the signature of a delivery."""
