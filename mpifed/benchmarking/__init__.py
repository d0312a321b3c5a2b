"""The benchmark for slow clients: every method on the same devices, for the same simulated time, tuned alike.

A task and some methods give the runs (`entries`). Each run becomes one row (`results`), and the best setting of each
method is ranked (`standings`). The rows of the standard methods are stored, so a user runs only a method of their own.
"""
