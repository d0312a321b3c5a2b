"""NIID-Bench's CIFAR-10 table, with its published means of three runs in round brackets."""

import pandas as pd
from common import POINTS_ALLOWED, evaluated, final, main, span, verdict, with_seeds

SPLITS = {"dirichlet": "Dirichlet(0.5)", "labels": "Two labels a client", "quantity": "Sizes by Dirichlet(0.5)"}
PUBLISHED = pd.DataFrame(
    [[68.2, 67.9, 69.8, 66.8], [49.8, 50.7, 49.1, 46.5], [72.0, 71.2, 62.4, 10.0]],
    pd.Index(SPLITS, name="split"),
    ["FedAvg", "FedProx", "SCAFFOLD", "FedNova"],
)
VARIATIONS = {
    ("mild", "FedAvg"): "Dirichlet(0.5), a draw as mild as the published one, FedAvg",
    ("consecutive", "FedAvg"): "Client u holds the labels u and u + 1, FedAvg",
    ("consecutive", "SCAFFOLD"): "Client u holds the labels u and u + 1, SCAFFOLD",
    ("quantity", "FedNova, harmonic"): 'Sizes by Dirichlet(0.5), FedNova with `tau_eff = "harmonic"`, after 10 rounds',
    ("quantity", "SCAFFOLD, even"): "Sizes by Dirichlet(0.5), SCAFFOLD with an even mean of the control variates",
}
VARIED_METHODS = {"quantity_harmonic": "FedNova, harmonic", "quantity_even": "SCAFFOLD, even"}


def collect(folder):
    rows = final(evaluated(folder))
    rows["split"] = rows.case.str.partition("_")[0]
    rows["method"] = rows.case.map(VARIED_METHODS).fillna(rows.method)
    return rows[["split", "method", "seed", "test_accuracy", "step_scale"]]


def tables(results):
    ours = results.groupby(["split", "method"]).test_accuracy.agg(with_seeds)
    table = ours.unstack().reindex_like(PUBLISHED).astype(object).fillna("not run") + PUBLISHED.map(" ({:.1f})".format)
    yield table.rename(SPLITS)
    variations = ours.reindex(list(VARIATIONS)).fillna("not run")
    yield pd.Series(variations.to_numpy(), pd.Index(VARIATIONS.values(), name="variation"), name="accuracy")


def claims(results):
    gaps = 100 * results.groupby(["split", "method"]).test_accuracy.mean().unstack() - PUBLISHED
    for split, these in gaps.stack().dropna().groupby("split"):
        near = these.abs() <= POINTS_ALLOWED
        yield (
            f"[NIID-Bench's four accuracies](studies_niid_bench.md): {SPLITS[split]}",
            f"{span(these)} points from them",
            f"For {near.sum()} of {len(near)}",
        )
    collapsed = results.query("split == 'quantity' and method == 'FedNova'")
    if len(collapsed):
        yield (
            "There, FedNova falls to chance when sizes differ",
            f"Its `step_scale` is {collapsed.step_scale.mean():.1f}",
            verdict(abs(gaps.FedNova.quantity) <= POINTS_ALLOWED),
        )


if __name__ == "__main__":
    main(collect, tables)
