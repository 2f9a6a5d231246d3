"""Catch-up: asks a sender which events it sent, and stores those that the inbox lacks.

`schedule` starts a run as an internal event, and the processor hands that event to `scan`. A scan reads a `period` of
the sender's list through a `client` (the built-in ones are in `vendors`), passes each page to `intake`, and keeps its
place and its findings in `state`.
"""
