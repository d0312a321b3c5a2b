"""The figure of what clients do in the first rounds, on the simulated clock."""

from collections.abc import Mapping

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
from mpifed.reporting.first_jobs import ROUNDS, FirstJobs, read_first_jobs
from mpifed.reporting.runs import RunSummary
from mpifed.schedule.jobs import USED

_MOST_LINES = 40
_MOST_CLIENTS = 20
_LONGEST_NAME = 14
_NARROWEST_LABELLED_BAR = 0.06  # as a share of the axis
_NARROWEST_EDGED_BAR = 0.01
_IN_FLIGHT = "#56B4E9"
_ACTIVITIES = {"computing": BLUE, "sending": ORANGE, "idle": "#DDDDDD", "late or dropped": BLACK}


def draw_timeline(runs: Mapping[str, RunSummary]) -> Exhibit | None:
    """Draw each job as a bar in its client's row."""
    runs = {name: run for name, run in runs.items() if run.header.last_round}
    if not runs:
        return None
    figure, axes = panels(list(runs), across=2, height=3)
    activities = dict(_ACTIVITIES)
    for panel, run in zip(axes, runs.values(), strict=True):
        first = read_first_jobs(run.path)
        clients = np.unique(first.jobs["client"])
        clients = clients[spread_evenly(len(clients), _MOST_CLIENTS)]
        is_shown = np.isin(first.jobs["client"], clients)
        first = first._replace(jobs={column: values[is_shown] for column, values in first.jobs.items()})
        _draw_jobs(panel, first, clients)
        if first.is_in_flight.any():
            activities["still in flight"] = _IN_FLIGHT
        for round_end in first.round_ends[spread_evenly(len(first.round_ends), _MOST_LINES)]:
            panel.axvline(round_end, color=GREY, linewidth=0.6, zorder=0)
        names = run.read_clients("name")["name"][clients]
        panel.yaxis.set_ticks(range(len(clients)), [_shortened(name.decode()) for name in names], fontsize=6)
        panel.set(xlabel="simulated time (s)", ylabel="client", ylim=(len(clients) - 0.4, -0.6))
    add_legend(figure, [Patch(color=colour) for colour in activities.values()], list(activities))
    caption = (
        f"The first {ROUNDS} rounds, or more if they are asynchronous, for up to {_MOST_CLIENTS} of their clients. "
        f"Lines mark the ends of up to {_MOST_LINES} rounds. A number is the local steps."
    )
    return Exhibit("timeline", "What clients do", caption, figure)


def _draw_jobs(panel: Axes, first: FirstJobs, clients: Array) -> None:
    """Draw the jobs up to the last round's end. How one that is in flight will end is not known by then."""
    jobs = first.jobs
    end = first.round_ends[-1]
    phases = (
        ("sending", jobs["download_seconds"]),
        ("computing", jobs["compute_seconds"]),
        ("sending", jobs["link_seconds"] - jobs["download_seconds"]),
        ("idle", jobs["idle_seconds"]),
    )
    rows = np.searchsorted(clients, jobs["client"])
    start = jobs["start_time"]
    for activity, whole_seconds in phases:
        seconds = np.minimum(whole_seconds, np.maximum(end - start, 0))
        is_wasted = (jobs["status"] != USED) & (activity != "idle")
        colours = np.where(is_wasted, _ACTIVITIES["late or dropped"], _ACTIVITIES[activity])
        colours = np.where(first.is_in_flight, _IN_FLIGHT, colours)
        # The white edge parts two jobs of one client that follow each other at once.
        edges = np.where(seconds > _NARROWEST_EDGED_BAR * end, 0.4, 0)
        bars = panel.barh(rows, seconds, 0.7, start, color=colours.tolist(), edgecolor="white", linewidth=edges)
        if activity == "computing":
            labels = np.where(seconds > _NARROWEST_LABELLED_BAR * end, jobs["steps"].astype(str), "")
            panel.bar_label(bars, labels, label_type="center", color="white", size=5)
        start = start + seconds
    panel.set_xlim(0, 1.02 * end or 1)


def _shortened(name: str) -> str:
    """Keep the end of a long name, where clients' names mostly differ."""
    if len(name) > _LONGEST_NAME:
        name = "…" + name[1 - _LONGEST_NAME :]
    return as_text(name, 20)
