"""Using a run's model afterwards: exporting it, and scoring it on other data."""
