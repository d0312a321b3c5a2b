"""NIID-Bench's CIFAR-10 table, with its published means of three runs in brackets."""

import pandas as pd
from common import show
from published import results, with_seeds

SPLITS = {"dirichlet": "Dirichlet(0.5)", "labels": "Two labels a client", "quantity": "Sizes by Dirichlet(0.5)"}
PUBLISHED = pd.DataFrame(
    [[68.2, 67.9, 69.8, 66.8], [49.8, 50.7, 49.1, 46.5], [72.0, 71.2, 62.4, 10.0]],
    pd.Index(SPLITS, name="split"),
    ["FedAvg", "FedProx", "SCAFFOLD", "FedNova"],
)


def labelled(rows):
    method = rows.method.where(~rows.case.str.endswith("harmonic"), "FedNova, harmonic")
    return pd.DataFrame({"split": rows.case.str.partition("_")[0], "method": method})


ours = results(labelled).groupby(["split", "method"]).accuracy.agg(with_seeds).unstack()
table = ours.reindex_like(PUBLISHED).fillna("not run") + PUBLISHED.map(" ({:.1f})".format)
show(table.join(ours.drop(columns=PUBLISHED.columns, errors="ignore")).rename(SPLITS))
