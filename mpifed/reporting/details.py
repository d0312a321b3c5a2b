"""Figures with one panel for each of a few runs: its clients, and its ranks."""

import bisect
from collections.abc import Iterator, Mapping
from typing import Any

import h5py
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mpifed.ragged import Array
from mpifed.reporting.comparison import Comparison
from mpifed.reporting.runs import Run
from mpifed.reporting.style import COLOURS, Exhibit, add_legend, as_text, line_style, panels
from mpifed.storage.header import header_of
from mpifed.storage.reading import columns_in_chunks, columns_of, read_columns, read_from_trace

_MOST_RUNS, _MOST_BARS, _MOST_COLUMNS, _TIMELINE_ROUNDS = 6, 20, 100, 3
_ACTIVITIES = {"computing": COLOURS[0], "sending": COLOURS[3], "idle": "#DDDDDD", "late or dropped": COLOURS[6]}
_PHASES = {"train": "training", "wait": "waiting", "reduce": "Allreduce", "eval": "evaluation", "io": "writing"}
Runs = Mapping[str, Run]


def detail_exhibits(comparison: Comparison) -> Iterator[Exhibit]:
    by_name = {line.series.name: line.series for line in (*comparison.best_of_each_family(), *comparison.ranked)}
    runs = {name: series.runs[0] for name, series in sorted(list(by_name.items())[:_MOST_RUNS])}
    chosen = "best" if comparison.can_choose else "first"
    which = f"the {chosen} {len(runs)} of {len(by_name)} series" if len(runs) < len(by_name) else "each series"
    for draw in (_weights, _timeline, _labels, _accuracies, _real_time):
        for exhibit in draw(runs):
            yield Exhibit(
                exhibit.name, exhibit.title, f"{exhibit.caption} Shown: the first seed of {which}.", exhibit.figure
            )


def _table(run: Run, table: str, *columns: str, rows: slice = slice(None)) -> dict[str, Array]:
    return read_columns(run.path, {table: columns or None}, rows)[1][table]


def _first_updates(file: h5py.File) -> dict[str, Array]:
    return columns_of(file["updates"], rows=slice(bisect.bisect_right(file["updates/round"], _TIMELINE_ROUNDS)))


def _seconds_by_rank(file: h5py.File) -> dict[str, Array]:
    ranks = max(launch["ranks"] for launch in header_of(file).launches)
    sums = {f"{phase}_seconds": np.zeros(ranks) for phase in (*_PHASES, "total")}
    for timings in columns_in_chunks(file["timings"], ["rank", *sums]):
        for name, seconds in sums.items():
            np.add.at(seconds, timings["rank"], timings[name])
    return sums


def _evenly(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _weights(runs: Runs) -> Iterator[Exhibit]:
    if not (runs := {name: run for name, run in runs.items() if np.isfinite(run.weight_gap)}):
        return
    figure, axes = panels(
        [f"{name}: weight_gap\N{NO-BREAK SPACE}{run.weight_gap:.3f}" for name, run in runs.items()], across=3
    )
    for panel, run in zip(axes, runs.values(), strict=True):
        points = np.unique(np.stack([run.intended, run.effective], 1) * len(run.intended), axis=0)
        many, top = len(points) > 500, 1.05 * points.max()
        panel.axline((0, 0), slope=1, color=COLOURS[7], linewidth=0.8, zorder=0)
        panel.plot(
            *points.T, "o", color=COLOURS[0], markersize=1.5 if many else 4, alpha=0.7, rasterized=many, clip_on=False
        )
        panel.set(
            xlim=(0, 1.05 * points[:, 0].max()), ylim=(0, top), xlabel="intended weight", ylabel="effective weight"
        )
    caption = (
        "One point a client, in units of an even share. Points off the grey line are objective inconsistency: "
        "over the run, that client counted for more or less than it should."
    )
    yield Exhibit("weights", "Intended against effective weights", caption, figure)


def _timeline(runs: Runs) -> Iterator[Exhibit]:
    if not (runs := {name: run for name, run in runs.items() if run.header.last_round}):
        return
    figure, axes = panels(list(runs), across=2, height=3)
    for panel, run in zip(axes, runs.values(), strict=True):
        updates = read_from_trace(run.path, _first_updates)
        clients = np.unique(updates["client"])
        clients = clients[_evenly(len(clients), _MOST_BARS)]
        shown = np.isin(updates["client"], clients)
        _draw_jobs(panel, {name: values[shown] for name, values in updates.items()}, clients)
        for end in run.rounds["sim_time"][1 : _TIMELINE_ROUNDS + 1]:
            panel.axvline(end, color=COLOURS[7], linewidth=0.6)
        _name_clients(panel.yaxis, run, clients)
        panel.set(xlabel="simulated time (s)", ylabel="client", ylim=(len(clients) - 0.4, -0.6))
    add_legend(figure, [Patch(color=colour) for colour in _ACTIVITIES.values()], list(_ACTIVITIES))
    caption = f"The first {_TIMELINE_ROUNDS} rounds, each ended by a line, for up to {_MOST_BARS} of their clients."
    caption += " A number is the local steps."
    yield Exhibit("timeline", "What clients do", caption, figure)


def _draw_jobs(panel: Axes, jobs: Mapping[str, Array], clients: Array) -> None:
    rows, start = np.searchsorted(clients, jobs["client"]), jobs["start_time"]
    upload = jobs["link_seconds"] - jobs["download_seconds"]
    phases = (jobs["download_seconds"], jobs["compute_seconds"], upload, jobs["idle_seconds"])
    for seconds, activity in zip(phases, ("sending", "computing", "sending", "idle"), strict=True):
        wasted = (jobs["status"] != 0) & (activity != "idle")
        colours = np.where(wasted, _ACTIVITIES["late or dropped"], _ACTIVITIES[activity])
        bars = panel.barh(rows, seconds, left=start, color=colours.tolist(), height=0.7, linewidth=0)
        if activity == "computing":
            is_wide = seconds > 0.06 * (jobs["start_time"] + sum(phases)).max()
            panel.bar_label(
                bars, np.where(is_wide, jobs["steps"].astype(str), ""), label_type="center", color="white", size=5
            )
        start = start + seconds
    panel.set_xlim(0, 1.02 * start.max() or 1)


def _name_clients(axis: Any, run: Run, clients: Array) -> None:
    names = [name.decode() for name in _table(run, "clients", "name")["name"][clients]]
    axis.set_ticks(
        range(len(clients)), [as_text(name if len(name) <= 14 else f"…{name[-13:]}", 20) for name in names], fontsize=6
    )


def _labels(runs: Runs) -> Iterator[Exhibit]:
    distinct: dict[bytes, tuple[str, Array, int]] = {}
    for name, run in runs.items():
        if (counts := _table(run, "clients", "label_counts", rows=slice(_MOST_COLUMNS))["label_counts"]).size:
            distinct.setdefault(counts.tobytes(), (name, counts, len(run.intended)))
    if not distinct:
        return
    figure, axes = panels([name if len(distinct) > 1 else "" for name, *_ in distinct.values()], across=2, height=2.3)
    for panel, (_, shown, clients) in zip(axes, distinct.values(), strict=True):
        image = panel.imshow(shown.T, aspect="auto", cmap="Blues", vmin=0, interpolation="nearest", origin="lower")
        figure.colorbar(image, label="training samples", ticks=MaxNLocator(5, integer=True))
        panel.set(
            xlabel="client" if len(shown) == clients else f"client (the first {len(shown)} of {clients:,})",
            ylabel="class",
        )
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(8, integer=True))
    yield Exhibit("labels", "Labels by client", "Runs with the same split share a panel.", figure)


def _accuracies(runs: Runs) -> Iterator[Exhibit]:
    columns = {"test_accuracy": "global model", "personal_accuracy": "personal models"}
    tables = {name: _table(run, "clients", *columns) for name, run in runs.items()}
    if not (tables := {name: table for name, table in tables.items() if np.isfinite(table["test_accuracy"]).any()}):
        return
    figure, axes = panels(list(tables), across=3)
    legend = {}
    for panel, table in zip(axes, tables.values(), strict=True):
        for number, (column, label) in enumerate(columns.items()):
            if len(values := np.sort(table[column][np.isfinite(table[column])])):
                places, style = _evenly(len(values), 500), line_style(number)
                style["marker"] = "os"[number] * (len(values) <= 40)
                panel.plot(places + 1, values[places], markersize=2.5, **style)
                legend[label] = Line2D([], [], markersize=2.5, **style)
        panel.set(xlabel="clients, from worst to best", ylabel="accuracy", ylim=(-0.03, 1.03))
        panel.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, list(legend.values()), list(legend))
    yield Exhibit(
        "client_accuracy", "Accuracy by client", "The latest evaluation, on each client's own test samples.", figure
    )


def _real_time(runs: Runs) -> Iterator[Exhibit]:
    tables = {name: read_from_trace(run.path, _seconds_by_rank) for name, run in runs.items()}
    if not (tables := {name: table for name, table in tables.items() if table["total_seconds"].any()}):
        return
    figure, axes = panels(list(tables), across=3, height=2.1)
    for panel, table in zip(axes, tables.values(), strict=True):
        total = table["total_seconds"]
        ranks, bottom = np.arange(len(total)), np.zeros(len(total))
        for phase, colour in zip(_PHASES, COLOURS, strict=False):
            seconds = table[f"{phase}_seconds"]
            panel.bar(ranks, seconds, bottom=bottom, color=colour, linewidth=0)
            bottom = bottom + seconds
        panel.bar(ranks, total - bottom, bottom=bottom, color=COLOURS[7], linewidth=0)
        panel.set(xlabel="rank", ylabel="real time (s)", xticks=_evenly(len(ranks), 5), ylim=(0, 1.05 * total.max()))
    add_legend(
        figure, [Patch(color=colour) for colour in (*COLOURS[: len(_PHASES)], COLOURS[7])], [*_PHASES.values(), "other"]
    )
    yield Exhibit("real_time", "Where the real time went", "Summed over all rounds.", figure)
