"""Scoring the global and the personal models. Nothing here changes what is trained.

A score has the same bits on any number of ranks: the samples are cut into chunks by the data alone, one rank scores
each chunk, and the chunks' sums are added in a fixed order.
"""
