"""`make bench`. docs/speed-and-cost.md gives the method and the current figures."""
