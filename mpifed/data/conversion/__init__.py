"""From what a reader yields to the checked, flat arrays of a corpus."""
