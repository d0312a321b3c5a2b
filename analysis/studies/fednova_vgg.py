"""The first pair of FedNova's Table 1 with a narrow VGG-11, beside the paper's figures and LeNet's."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from common import evaluated, main, span, with_seeds
from fednova_table import PUBLISHED, pairs

CELL = ("plain", "2 epochs")
VARIANTS = {"matched": "FedAvg at FedNova's step", "full_head": "FedAvg with the full head"}


def collect(folder):
    rounds = evaluated(folder)
    rounds["method"] = rounds.case.map(VARIANTS).fillna(rounds.method)
    # FedAvg's own step_scale is 1, and the server's rate multiplies either.
    rounds["step_scale"] *= rounds["server.lr"].fillna(1)
    # The job's server rate is for one split. With another seed or partition, it is not FedNova's step.
    fednovas_step = rounds.seed.map(rounds[rounds.method == "FedNova"].groupby("seed").step_scale.last())
    own_step = rounds.groupby(["case", "seed"]).step_scale.transform("last")
    is_unmatched = (rounds.case == "matched") & ~((own_step / fednovas_step - 1).abs() < 0.01)
    rounds.loc[is_unmatched, "method"] = "FedAvg at a step that is not FedNova's"
    return rounds[["method", "seed", "round", "step_scale", "train_loss", "test_accuracy"]]


def last_rounds(results):
    return results.groupby(["method", "seed"]).tail(1)


def narrow_pairs(results):
    found = last_rounds(results).pivot(index="seed", columns="method", values="test_accuracy")
    return found[["FedAvg", "FedNova"]].assign(gain=found.FedNova - found.FedAvg)


def networks(results):
    lenet = pairs(pd.read_csv(Path(__file__).with_name("fednova_table.csv"))).agg(with_seeds).loc[CELL]
    rows = {
        "VGG-11, as published": PUBLISHED.loc[CELL].map("{:.2f}".format).tolist(),
        "VGG-11 at a quarter of its width": narrow_pairs(results).agg(with_seeds).tolist(),
        "LeNet": lenet.tolist(),
    }
    return pd.DataFrame(rows, index=["FedAvg", "FedNova", "gain"]).T.rename_axis("network")


def runs(results):
    """Each run halfway, which is before the rate is first cut, and at its end."""
    by_round = results.pivot(index=["method", "seed"], columns="round", values="test_accuracy")
    shown = sorted(set(last_rounds(results)["round"]))
    table = (100 * by_round[shown]).map("{:.1f}".format, na_action="ignore").add_prefix("round ")
    table.insert(0, "step", last_rounds(results).set_index(["method", "seed"]).step_scale.map("{:.2f}".format))
    return table.sort_index(level="seed").rename_axis(columns=None)


def tables(results):
    yield networks(results)
    yield runs(results)


def claims(results):
    gains = 100 * narrow_pairs(results).gain
    published = PUBLISHED.gain[CELL]
    yield (
        f"[With plain SGD and 2 epochs, it gains {published:.1f}](studies_fednova.md#table-1-with-a-narrow-vgg-11)",
        f"{span(gains)} with VGG-11 at a quarter of its width",
        f"In sign for {sum(gains > 0)} of {len(gains)} seeds, and in size for {sum(gains >= published)}",
    )


def figure(results):
    seeds = results.groupby("seed")
    colors = {method: f"C{number}" for number, method in enumerate(sorted(set(results.method)))}
    drawn, panels = plt.subplots(1, len(seeds), figsize=(8, 2.8), layout="constrained", sharey=True, squeeze=False)
    for panel, (seed, of_seed) in zip(panels[0], seeds, strict=True):
        for method, rows in of_seed.groupby("method"):
            panel.plot(rows["round"], 100 * rows.test_accuracy, label=method, color=colors[method])
        panel.set(title=f"seed {seed}", xlabel="round")
    panels[0, 0].set_ylabel("test accuracy (%)")
    panels[0, 0].legend()
    return drawn


if __name__ == "__main__":
    main(collect, tables, figure)
