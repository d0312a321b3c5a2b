"""pFedMe's table. As in its paper, a figure is the run's best test accuracy over its rounds."""

import pandas as pd
from common import POINTS_ALLOWED, evaluated, percent, span

ROWS = {
    "FedAvg": ("FedAvg", "test_accuracy"),
    "Per-FedAvg": ("Per-FedAvg", "personal_accuracy"),
    "pFedMe, global": ("pFedMe", "test_accuracy"),
    "pFedMe, personal": ("pFedMe", "personal_accuracy"),
    "Local only": ("Local only", "personal_accuracy"),
}


def collect(folder):
    runs = evaluated(folder).groupby(["method", "model.kind", "seed"])
    return runs[["test_accuracy", "personal_accuracy"]].max().reset_index()


def cells(results, summary):
    rows = {
        name: results[results.method == method].groupby("model.kind")[score] for name, (method, score) in ROWS.items()
    }
    return pd.DataFrame({name: models.agg(summary) for name, models in rows.items()}).T.rename_axis("method")


def tables_beside(published, results):
    table = cells(results, percent)
    table.insert(1, "linear, published", [*map("{:.2f}".format, published), ""])
    yield table


def claims_beside(published, data, results):
    gaps = 100 * cells(results, "mean").linear.iloc[: len(published)] - published
    yield (
        f"[pFedMe's four accuracies](studies_pfedme.md#the-published-table) on {data}",
        f"{span(gaps)} points from them",
        f"For {sum(gaps.abs() <= POINTS_ALLOWED)} of {len(gaps)}",
    )
