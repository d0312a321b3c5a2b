"""One launch of a run: it starts, runs rounds, and stops."""
