"""Distance to the optimum on FedNova's quadratics, with the closed forms drawn in."""

import numpy as np
import pandas as pd
from common import band, evaluated, main, plt, verdict

import mpifed
from mpifed.data.readers.quadratic import Quadratic

TITLES = {"equal": "30 steps each", "fixed": "Fixed steps in 1..96", "redrawn": "Steps redrawn each round"}


def limit(trace, rates):
    """How far sum c K e / sum c K is from the optimum, at each rate."""
    experiment, first = mpifed.Experiment(**trace.config), trace.updates.query("round == 1")
    optima, stiffness = Quadratic(experiment.data).optima(experiment.seed), 1 + experiment.local.mu
    pull = first.coefficient.to_numpy() * (1 - (1 - np.c_[rates] * stiffness) ** first.steps.to_numpy())
    return np.linalg.norm(pull @ optima / pull.sum(1, keepdims=True) - optima.mean(0), axis=1)


def collect(folder):
    rounds = evaluated(folder, "distance").query("round > 0")
    rounds["steps"] = rounds.case.str.removesuffix("_proximal")
    for run, rows in rounds.query("steps == 'fixed'").groupby("run"):
        rounds.loc[rows.index, "limit"] = limit(mpifed.read_trace(folder / run), rows.lr)
    return rounds[["steps", "method", "seed", "round", "distance", "limit"]]


def at_the_end(results):
    last = results[results["round"] == results["round"].max()]
    return last.groupby(["method", "steps"])[["distance", "limit"]].mean().unstack()


def tables(results):
    means = at_the_end(results).map("{:.3g}".format)
    yield pd.concat(
        [means.distance.rename(columns=TITLES), means.limit.fixed.rename("Closed form, fixed steps")], axis=1
    )


def claims(results):
    distances = at_the_end(results).distance.fixed
    ratio = distances.FedAvg / distances.FedNova
    yield (
        "[FedNova removes the bias of unequal steps](studies_fednova.md#quadratics)",
        f"It ends {ratio:.0f} times as near the optimum as FedAvg",
        verdict(ratio > 10),
    )


def figure(results):
    drawn, panels = plt.subplots(1, 3, figsize=(9, 2.8), layout="constrained")
    for panel, (steps, title) in zip(panels, TITLES.items(), strict=True):
        for method, rows in results[results.steps == steps].groupby("method"):
            band(panel, rows, "round", "distance", label=method, linewidth=1.5)
        panel.set(title=title, xlabel="round", yscale="log")
    for number, (_, rows) in enumerate(results.query("steps == 'fixed'").groupby("method")):
        panels[1].plot(rows.groupby("round").limit.mean(), "k:", linewidth=1, label=None if number else "closed form")
    panels[0].set_ylabel("distance to the optimum")
    drawn.legend(*panels[1].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return drawn


if __name__ == "__main__":
    main(collect, tables, figure)
