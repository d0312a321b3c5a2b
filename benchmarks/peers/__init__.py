"""Other simulators, and a plain PyTorch loop, on three workloads."""
