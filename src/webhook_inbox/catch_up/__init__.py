"""Catch-up: asks a sender what it sent, and takes in what the inbox lacks."""
