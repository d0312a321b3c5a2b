"""The kinds of `[model]`, a file each. These files import torch only when they build a network."""
