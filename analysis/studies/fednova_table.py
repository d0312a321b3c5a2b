"""FedNova's Table 1 on CIFAR-10, beside the paper's figures for VGG-11."""

import pandas as pd
from common import main, span, with_seeds
from solvers import collect

PUBLISHED = pd.DataFrame(
    [
        ("plain", "2 epochs", 60.68, 66.31),
        ("plain", "2..5 epochs", 64.22, 73.22),
        ("momentum", "2 epochs", 65.26, 73.32),
        ("momentum", "2..5 epochs", 70.44, 77.07),
        ("proximal", "2 epochs", 60.44, 69.92),
        ("proximal", "2..5 epochs", 63.74, 73.41),
    ],
    columns=["solver", "work", "averaged", "FedNova"],
).set_index(["solver", "work"])
PUBLISHED["gain"] = PUBLISHED.FedNova - PUBLISHED.averaged


def pairs(results):
    """The gain is over pairs of runs with one seed, which meet the same split."""
    found = results.pivot(index=["solver", "work", "seed"], columns="rule", values="test_accuracy").dropna()
    return found[["averaged", "FedNova"]].assign(gain=found.FedNova - found.averaged).groupby(["solver", "work"])


def tables(results):
    table = pairs(results).agg(with_seeds).reindex(PUBLISHED.index).fillna("not run")
    table["the paper's VGG-11"] = PUBLISHED.apply("{0.averaged}, {0.FedNova}".format, axis=1)
    table["its gain"] = PUBLISHED.gain.map("{:.1f}".format)
    yield table


def claims(results):
    gains, least, most = 100 * pairs(results).gain.mean(), PUBLISHED.gain.min(), PUBLISHED.gain.max()
    yield (
        f"[FedNova gains {least:.1f} to {most:.1f} points on CIFAR-10 with VGG-11]"
        "(studies_fednova.md#table-1-on-cifar-10)",
        f"{span(gains)} with LeNet",
        f"In sign for {sum(gains > 0)} of {len(gains)} settings, and in size for {sum(gains >= least)}",
    )


if __name__ == "__main__":
    main(collect, tables)
