"""pFedMe's table on Synthetic, beside the values of its authors' NeurIPS response."""

from functools import partial

from common import main
from pfedme_table import claims_beside, collect, tables_beside

PUBLISHED = [77.69, 79.79, 78.65, 83.20]
tables, claims = partial(tables_beside, PUBLISHED), partial(claims_beside, PUBLISHED, "Synthetic")

if __name__ == "__main__":
    main(collect, tables)
