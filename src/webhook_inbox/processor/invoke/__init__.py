"""Calls a handler, and sees its steps and tasks to their end."""
