"""pFedMe's table on Synthetic, beside the values of its authors' NeurIPS response."""

from pfedme_table import show_beside

show_beside(["77.69", "79.79", "78.65", "83.20"])
