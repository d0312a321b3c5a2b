"""NIID-Bench's CIFAR-10 table, with its published means of three runs in round brackets."""

import pandas as pd
from common import FOLDER, show
from published import results, with_seeds

import mpifed

SPLITS = {"dirichlet": "Dirichlet(0.5)", "labels": "Two labels a client", "quantity": "Sizes by Dirichlet(0.5)"}
PUBLISHED = pd.DataFrame(
    [[68.2, 67.9, 69.8, 66.8], [49.8, 50.7, 49.1, 46.5], [72.0, 71.2, 62.4, 10.0]],
    list(SPLITS),
    ["FedAvg", "FedProx", "SCAFFOLD", "FedNova"],
)


def labelled(rows):
    method = rows.method.where(~rows.case.str.endswith("harmonic"), "FedNova, harmonic")
    reflects = [mpifed.read_trace(FOLDER / run).config["data"]["augment"] == "reflect" for run in rows.run]
    padding = ["reflected" if it else "zeros" for it in reflects]
    return pd.DataFrame({"split": rows.case.str.partition("_")[0], "padding": padding, "method": method})


ours = results(labelled).groupby(["split", "padding", "method"]).accuracy.agg(with_seeds).unstack()
published = PUBLISHED.loc[ours.index.get_level_values("split")].set_axis(ours.index)
table = ours.reindex_like(published).astype(object).fillna("not run") + published.map(" ({:.1f})".format)
show(table.join(ours.drop(columns=PUBLISHED.columns, errors="ignore")).rename(SPLITS))
