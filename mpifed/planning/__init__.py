"""Saying what a run will do and need, without training it."""
