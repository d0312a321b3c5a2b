"""pFedMe's table on MNIST, beside the values of its authors' NeurIPS response."""

from functools import partial

from common import main
from pfedme_table import claims_beside, collect, tables_beside

PUBLISHED = [94.11, 94.22, 94.18, 95.62]
tables, claims = partial(tables_beside, PUBLISHED), partial(claims_beside, PUBLISHED, "MNIST")

if __name__ == "__main__":
    main(collect, tables)
