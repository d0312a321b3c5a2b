"""FedNova's Table 1 on CIFAR-10, beside the paper's figures for VGG-11."""

import pandas as pd
from common import show
from published import results, with_seeds

PUBLISHED = {
    ("plain", "2"): (60.68, 66.31),
    ("plain", "2..5"): (64.22, 73.22),
    ("momentum", "2"): (65.26, 73.32),
    ("momentum", "2..5"): (70.44, 77.07),
    ("proximal", "2"): (60.44, 69.92),
    ("proximal", "2..5"): (63.74, 73.41),
}


def labelled(rows):
    return pd.DataFrame(
        {
            "solver": rows.case.replace({"fedprox": "proximal", "proximal_fednova": "proximal"}),
            "epochs": rows["work.epochs.high"].notna().map({False: "2", True: "2..5"}),
            "rule": rows.method.where(rows.method == "FedNova", "averaging"),
        }
    )


def row(runs, averaged, normalized):
    """The gain is over pairs of runs with one seed, which meet the same split."""
    pairs = (
        runs.pivot(index="seed", columns="rule", values="accuracy").reindex(columns=["averaging", "FedNova"]).dropna()
    )
    ours = (
        pairs.assign(gain=pairs.FedNova - pairs.averaging).agg(with_seeds) if len(pairs) else {"averaging": "not run"}
    )
    return {**ours, "the paper's VGG-11": f"{averaged}, {normalized}", "its gain": f"{normalized - averaged:.1f}"}


found = results(labelled).astype({"epochs": str})
rows = {
    cell: row(found[(found.solver == cell[0]) & (found.epochs == cell[1])], *two) for cell, two in PUBLISHED.items()
}
show(pd.DataFrame(rows).T.rename_axis(["solver", "epochs"]))
