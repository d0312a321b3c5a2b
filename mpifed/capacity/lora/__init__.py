"""LoRA of unequal ranks: the adapters, training their first ranks, and merging them."""
