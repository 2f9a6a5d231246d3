"""Tells the owner what is wrong.

`checks` finds alerts, and `catalogue` gives them their words. `announce` compares them with what was told before, and
sends what is new to the SNS `topic` as one digest.
"""
