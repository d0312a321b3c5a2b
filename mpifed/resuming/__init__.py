"""Deciding whether a folder holds this very experiment, and where it left off."""
