"""The figure of what clients do in the first rounds, on the simulated clock."""

import bisect
from collections.abc import Mapping

import h5py
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from mpifed.ragged import Array
from mpifed.reporting.figures.style import (
    BLACK,
    BLUE,
    GREY,
    ORANGE,
    Exhibit,
    add_legend,
    as_text,
    panels,
    spread_evenly,
)
from mpifed.reporting.runs import RunSummary
from mpifed.schedule.jobs import USED
from mpifed.storage.reading import columns_of, read_from_trace

_ROUNDS = 3
_MOST_CLIENTS = 20
_LONGEST_NAME = 14
_NARROWEST_LABELLED_BAR = 0.06  # as a share of the axis
_ACTIVITIES = {"computing": BLUE, "sending": ORANGE, "idle": "#DDDDDD", "late or dropped": BLACK}


def draw_timeline(runs: Mapping[str, RunSummary]) -> Exhibit | None:
    """Draw each job as a bar in its client's row."""
    runs = {name: run for name, run in runs.items() if run.header.last_round}
    if not runs:
        return None
    figure, axes = panels(list(runs), across=2, height=3)
    for panel, run in zip(axes, runs.values(), strict=True):
        jobs = read_from_trace(run.path, _first_jobs)
        clients = np.unique(jobs["client"])
        clients = clients[spread_evenly(len(clients), _MOST_CLIENTS)]
        is_shown = np.isin(jobs["client"], clients)
        _draw_jobs(panel, {column: values[is_shown] for column, values in jobs.items()}, clients)
        for round_end in run.rounds["sim_time"][1 : _ROUNDS + 1]:
            panel.axvline(round_end, color=GREY, linewidth=0.6)
        names = run.read_clients("name")["name"][clients]
        panel.yaxis.set_ticks(range(len(clients)), [_shortened(name.decode()) for name in names], fontsize=6)
        panel.set(xlabel="simulated time (s)", ylabel="client", ylim=(len(clients) - 0.4, -0.6))
    add_legend(figure, [Patch(color=colour) for colour in _ACTIVITIES.values()], list(_ACTIVITIES))
    caption = (
        f"The first {_ROUNDS} rounds, each ended by a line, for up to {_MOST_CLIENTS} of their clients. "
        "A number is the local steps."
    )
    return Exhibit("timeline", "What clients do", caption, figure)


def _first_jobs(file: h5py.File) -> dict[str, Array]:
    count = bisect.bisect_right(file["updates/round"], _ROUNDS)
    return columns_of(file["updates"], rows=slice(count))


def _draw_jobs(panel: Axes, jobs: Mapping[str, Array], clients: Array) -> None:
    phases = (
        ("sending", jobs["download_seconds"]),
        ("computing", jobs["compute_seconds"]),
        ("sending", jobs["link_seconds"] - jobs["download_seconds"]),
        ("idle", jobs["idle_seconds"]),
    )
    rows = np.searchsorted(clients, jobs["client"])
    last_end = (jobs["start_time"] + sum(seconds for _, seconds in phases)).max()
    start = jobs["start_time"]
    for activity, seconds in phases:
        is_wasted = (jobs["status"] != USED) & (activity != "idle")
        colours = np.where(is_wasted, _ACTIVITIES["late or dropped"], _ACTIVITIES[activity])
        bars = panel.barh(rows, seconds, left=start, color=colours.tolist(), height=0.7, linewidth=0)
        if activity == "computing":
            labels = np.where(seconds > _NARROWEST_LABELLED_BAR * last_end, jobs["steps"].astype(str), "")
            panel.bar_label(bars, labels, label_type="center", color="white", size=5)
        start = start + seconds
    panel.set_xlim(0, 1.02 * start.max() or 1)


def _shortened(name: str) -> str:
    """Keep the end of a long name, where clients' names mostly differ."""
    if len(name) > _LONGEST_NAME:
        name = "…" + name[1 - _LONGEST_NAME :]
    return as_text(name, 20)
