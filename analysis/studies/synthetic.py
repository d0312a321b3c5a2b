"""FedNova's three Synthetic(1, 1) panels, each method at its best rate."""

import pandas as pd
from common import band, evaluated, final, main, plt, scored, span, tuned, verdict, with_rate

TITLES = {
    "everyone": "Everyone, 5 epochs",
    "sampled": "30% sampled, 5 epochs",
    "sampled_uneven": "30% sampled, 1..5 epochs",
}
CELL = ["panel", "method"]


def collect(folder):
    """Every run's last round, and the best runs' losses in every other round before it."""
    rounds = evaluated(folder)
    rounds["panel"] = rounds.case.str.removesuffix("_proximal")
    last = final(rounds)
    earlier = rounds.drop(last.index).query("round % 2 == 0")
    earlier = earlier[earlier.run.isin(tuned(last, by=CELL).run)].drop(columns=["validation_accuracy", "test_accuracy"])
    return scored(pd.concat([last, earlier]), *CELL, "round", "test_loss")


def best(results):
    return tuned(results, by=CELL).dropna(subset="test_accuracy").groupby(["method", "panel"])


def tables(results):
    yield best(results).apply(with_rate).unstack()[list(TITLES)].rename(columns=TITLES)


def claims(results):
    means = 100 * best(results).test_accuracy.mean().unstack()
    leads = means.loc["FedNova"] - means.drop("FedNova").max()
    yield (
        "[FedNova leads on Synthetic(1, 1)](studies_fednova.md#synthetic)",
        f"{span(leads)} points on the better of FedAvg and FedProx",
        verdict(leads.min() > 0),
    )


def figure(results):
    curves = tuned(results, by=CELL)
    drawn, panels = plt.subplots(1, 3, figsize=(9, 2.8), layout="constrained", sharey=True)
    for panel, (name, title) in zip(panels, TITLES.items(), strict=True):
        for method, rows in curves[curves.panel == name].groupby("method"):
            band(panel, rows, "round", "test_loss", label=method)
        panel.set(title=title, xlabel="round", yscale="log")
    panels[0].set_ylabel("test loss")
    panels[0].legend()
    return drawn


if __name__ == "__main__":
    main(collect, tables, figure)
