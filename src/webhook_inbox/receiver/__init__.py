"""The receiver verifies each delivery, stores its events, and replies."""
