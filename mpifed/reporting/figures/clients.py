"""Figures of the clients: their weights, their labels and their accuracies."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mpifed.ragged import Array
from mpifed.reporting.figures.style import BLUE, GREY, Exhibit, add_legend, line_style, panels, spread_evenly
from mpifed.reporting.runs import RunSummary

_MOST_POINTS = 500
_MOST_MARKERS = 40
_MOST_LABEL_COLUMNS = 100
_ACCURACIES = (("test_accuracy", "global model", "o"), ("personal_accuracy", "personal models", "s"))
"""Each column, with its words in the legend and its marker."""


def draw_weights(runs: Mapping[str, RunSummary]) -> Exhibit | None:
    """Plot how much each client counted against how much it should have."""
    runs = {name: run for name, run in runs.items() if np.isfinite(run.weight_gap)}
    if not runs:
        return None
    titles = [f"{name}: weight_gap\N{NO-BREAK SPACE}{run.weight_gap:.3f}" for name, run in runs.items()]
    figure, axes = panels(titles, across=3)
    for panel, run in zip(axes, runs.values(), strict=True):
        weights = np.stack([run.intended_weights, run.effective_weights], axis=1)
        points = np.unique(weights * len(weights), axis=0)
        is_crowded = len(points) > _MOST_POINTS
        size = 1.5 if is_crowded else 4
        panel.axline((0, 0), slope=1, color=GREY, linewidth=0.8, zorder=0)
        panel.plot(*points.T, "o", color=BLUE, markersize=size, alpha=0.7, rasterized=is_crowded, clip_on=False)
        panel.set(xlabel="intended weight", xlim=(0, 1.05 * points[:, 0].max()))
        panel.set(ylabel="effective weight", ylim=(0, 1.05 * points.max()))
    caption = (
        "One point a client, in units of an even share. Points off the grey line are objective inconsistency: "
        "over the run, that client counted for more or less than it should."
    )
    return Exhibit("weights", "Intended against effective weights", caption, figure)


class _LabelCounts(NamedTuple):
    series: str
    counts: Array
    """Of the first clients, by client and class."""
    clients: int


def draw_labels(runs: Mapping[str, RunSummary]) -> Exhibit | None:
    """Show how many samples of each class the first clients have."""
    splits: dict[bytes, _LabelCounts] = {}
    for name, run in runs.items():
        counts = run.read_clients("label_counts", rows=slice(_MOST_LABEL_COLUMNS))["label_counts"]
        if counts.size:
            splits.setdefault(counts.tobytes(), _LabelCounts(name, counts, len(run.intended_weights)))
    if not splits:
        return None
    titles = [split.series for split in splits.values()] if len(splits) > 1 else [""]
    figure, axes = panels(titles, across=2, height=2.3)
    for panel, split in zip(axes, splits.values(), strict=True):
        image = panel.imshow(
            split.counts.T, aspect="auto", cmap="Blues", vmin=0, interpolation="nearest", origin="lower"
        )
        figure.colorbar(image, label="training samples", ticks=MaxNLocator(5, integer=True))
        shown = len(split.counts)
        x_label = "client" if shown == split.clients else f"client (the first {shown} of {split.clients:,})"
        panel.set(xlabel=x_label, ylabel="class")
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(8, integer=True))
    return Exhibit("labels", "Labels by client", "Runs with the same split share a panel.", figure)


def draw_accuracies(runs: Mapping[str, RunSummary]) -> Exhibit | None:
    """Plot the clients' accuracies from the worst to the best."""
    tables = {name: run.read_clients("test_accuracy", "personal_accuracy") for name, run in runs.items()}
    tables = {name: table for name, table in tables.items() if np.isfinite(list(table.values())).any()}
    if not tables:
        return None
    figure, axes = panels(list(tables), across=3)
    legend = {}
    for panel, table in zip(axes, tables.values(), strict=True):
        for number, (column, label, marker) in enumerate(_ACCURACIES):
            accuracies = np.sort(table[column][np.isfinite(table[column])])
            if not len(accuracies):
                continue
            places = spread_evenly(len(accuracies), _MOST_POINTS)
            style = line_style(number)
            style["marker"] = marker if len(accuracies) <= _MOST_MARKERS else ""
            panel.plot(places + 1, accuracies[places], markersize=2.5, **style)
            legend[label] = Line2D([], [], markersize=2.5, **style)
        panel.set(xlabel="clients, from worst to best", ylabel="accuracy", ylim=(-0.03, 1.03))
        panel.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, list(legend.values()), list(legend))
    caption = "The latest evaluation, on each client's own test samples."
    return Exhibit("client_accuracy", "Accuracy by client", caption, figure)
