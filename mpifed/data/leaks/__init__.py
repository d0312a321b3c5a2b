"""Holding samples out, so that no copy of one and no window that overlaps it is trained on."""
