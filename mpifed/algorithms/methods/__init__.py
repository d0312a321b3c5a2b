"""The built-in algorithms. Each file has one, with its settings and its paper."""
