"""Local mode: the real functions and the real adapters, on an emulator of AWS."""
