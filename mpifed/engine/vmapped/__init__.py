"""The engine for any module on a GPU: `torch.vmap` makes one call of each operation serve many clients."""
