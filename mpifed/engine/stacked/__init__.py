"""Many clients' steps in one torch kernel, which is what keeps a GPU busy."""
