"""Other simulators, and a plain PyTorch loop, on the same workloads as mpifed."""
