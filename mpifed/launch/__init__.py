"""A job's life: set up, resume, run rounds, stop."""
