"""pFedMe's table. As in its paper, a figure is the run's best test accuracy over its rounds."""

import pandas as pd
from common import evaluated, percent, show

ROWS = {
    "FedAvg": ("FedAvg", "test_accuracy"),
    "Per-FedAvg": ("Per-FedAvg", "personal_accuracy"),
    "pFedMe, global": ("pFedMe", "test_accuracy"),
    "pFedMe, personal": ("pFedMe", "personal_accuracy"),
    "Local only": ("Local only", "personal_accuracy"),
}


def show_beside(published):
    rounds = evaluated()
    best = rounds.groupby(["method", "model.kind", "run"])[["test_accuracy", "personal_accuracy"]].max()
    table = pd.DataFrame(
        {name: best.loc[method, column].groupby("model.kind").agg(percent) for name, (method, column) in ROWS.items()}
    ).T
    table.insert(1, "linear, published", [*published, ""])
    show(table.rename_axis("method"))
