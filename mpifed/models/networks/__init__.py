"""The kinds of `[model]`, a file each.

Checking an experiment imports these files, so they import torch only when they build. The subclasses of `nn.Module`
that they need are in `layers`.
"""
