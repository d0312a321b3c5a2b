"""One file for each kind of `[data]`, and the bases that they share. A reader checks only its own format."""
