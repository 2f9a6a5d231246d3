"""Loads the user's handlers, calls one, and waits until its steps and tasks have ended."""
