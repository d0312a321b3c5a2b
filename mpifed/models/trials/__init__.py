"""The trials that a module and its loss go through before a run, so that their faults show before any training."""
