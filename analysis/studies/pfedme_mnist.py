"""pFedMe's table on MNIST, beside the values of its authors' NeurIPS response."""

from pfedme_table import show_beside

show_beside(["94.11", "94.22", "94.18", "95.62"])
