"""From a user's files to each client's samples.

A reader yields `Samples`. The conversion checks them and writes a `Corpus` into the cache, once for all ranks and jobs.
A partition and a hold-out then make a `Federation` of it, anew for each run.
"""
