"""Slices: narrower networks, cut from the traced graph of the whole one."""
