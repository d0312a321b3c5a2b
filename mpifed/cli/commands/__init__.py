"""Each command is a module with a function of the same name, which returns the exit status.

A command checks its settings before it imports torch, so that a typo is reported at once.
"""
