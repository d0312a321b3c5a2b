"""Smaller models for slow clients: slices of a network, and LoRA of unequal ranks.

A block's rows always have the whole model's size, so algorithms, stages and checkpoints need not know of levels. Only
the engine, the compressor and the server's merge see what a job holds, which is its `Portion`.
"""
