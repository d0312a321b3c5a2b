"""A launch: one start of a run by a command or a call, which goes on until the run is finished or has to stop.

Read execution.py first. A run that is stopped and resumed has several launches.
"""
