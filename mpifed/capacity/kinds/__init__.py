"""The kinds of `[capacity]`. Each says which channels of an axis a job holds."""
