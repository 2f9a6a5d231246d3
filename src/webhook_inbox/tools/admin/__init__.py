"""Does what an operator asks for. The command line and the console both call these modules."""
