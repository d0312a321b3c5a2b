"""The parts of a round that `simulation` puts in order."""
