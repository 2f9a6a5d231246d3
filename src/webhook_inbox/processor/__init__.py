"""The processor claims each job that is ready, runs its handler, and records the outcome."""
