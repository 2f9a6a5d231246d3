"""How a sender is declared, and the checks that a declaration must pass."""
