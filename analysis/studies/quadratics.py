"""Distance to the optimum on FedNova's quadratics, with the closed forms drawn in."""

import numpy as np
import pandas as pd
from common import FOLDER, band, evaluated, final, plt, save, show

import mpifed
from mpifed.data.readers.generated import quadratic

TITLES = {"equal": "30 steps each", "fixed": "Fixed steps in 1..96", "redrawn": "Steps redrawn each round"}


def limit(run, rates):
    """How far sum c K e / sum c K is from the optimum, at each rate."""
    trace = mpifed.read_trace(FOLDER / run)
    experiment, first = mpifed.Experiment(**trace.config), trace.updates.query("round == 1")
    optima, stiffness = next(quadratic(experiment.data, experiment.seed)).x, 1 + experiment.local.mu
    pull = first.coefficient.to_numpy() * (1 - (1 - np.c_[rates] * stiffness) ** first.steps.to_numpy())
    return np.linalg.norm(pull @ optima / pull.sum(1, keepdims=True) - optima.mean(0), axis=1)


rounds = evaluated("distance").query("round > 0")
rounds["steps"] = rounds.case.str.removesuffix("_proximal")
for run, rows in rounds.query("steps == 'fixed'").groupby("run"):
    rounds.loc[rows.index, "limit"] = limit(run, rows.lr)

figure, panels = plt.subplots(1, 3, figsize=(9, 2.8), layout="constrained")
for panel, (steps, title) in zip(panels, TITLES.items(), strict=True):
    for method, rows in rounds[rounds.steps == steps].groupby("method"):
        band(panel, rows, "round", "distance", label=method, linewidth=1.5)
    panel.set(title=title, xlabel="round", yscale="log")
for number, (_, rows) in enumerate(rounds.query("steps == 'fixed'").groupby("method")):
    panels[1].plot(rows.groupby("round").limit.mean(), "k:", linewidth=1, label=None if number else "closed form")
panels[0].set_ylabel("distance to the optimum")
figure.legend(*panels[1].get_legend_handles_labels(), loc="outside lower center", ncols=4)
save(figure)

means = final(rounds).groupby(["method", "steps"])[["distance", "limit"]].mean().map("{:.3g}".format).unstack()
show(pd.concat([means.distance.rename(columns=TITLES), means.limit.fixed.rename("Closed form, fixed steps")], axis=1))
