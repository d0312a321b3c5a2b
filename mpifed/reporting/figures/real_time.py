"""The figure of where each rank's real time went."""

from collections.abc import Mapping

import h5py
import numpy as np
from matplotlib.patches import Patch

from mpifed.ragged import Array
from mpifed.reporting.figures.style import COLOURS, GREY, Exhibit, add_legend, panels, spread_evenly
from mpifed.reporting.runs import RunSummary
from mpifed.storage.header import header_of
from mpifed.storage.reading import columns_in_chunks, read_from_trace

_PHASES = {
    "train_seconds": "training",
    "wait_seconds": "waiting",
    "reduce_seconds": "Allreduce",
    "eval_seconds": "evaluation",
    "io_seconds": "writing",
}


def draw_real_time(runs: Mapping[str, RunSummary]) -> Exhibit | None:
    """Draw a stacked bar for each rank."""
    timings = {name: read_from_trace(run.path, _seconds_by_rank) for name, run in runs.items()}
    timings = {name: seconds for name, seconds in timings.items() if seconds["total_seconds"].any()}
    if not timings:
        return None
    colours = COLOURS[: len(_PHASES)]
    figure, axes = panels(list(timings), across=3, height=2.1)
    for panel, seconds in zip(axes, timings.values(), strict=True):
        total = seconds["total_seconds"]
        ranks = np.arange(len(total))
        bottom = np.zeros(len(total))
        for column, colour in zip(_PHASES, colours, strict=True):
            panel.bar(ranks, seconds[column], bottom=bottom, color=colour, linewidth=0)
            bottom = bottom + seconds[column]
        panel.bar(ranks, total - bottom, bottom=bottom, color=GREY, linewidth=0)
        panel.set(xlabel="rank", xticks=spread_evenly(len(ranks), 5))
        panel.set(ylabel="real time (s)", ylim=(0, 1.05 * total.max()))
    add_legend(figure, [Patch(color=colour) for colour in (*colours, GREY)], [*_PHASES.values(), "other"])
    return Exhibit("real_time", "Where the real time went", "Summed over all rounds.", figure)


def _seconds_by_rank(file: h5py.File) -> dict[str, Array]:
    """Sum each column of /timings over the rounds."""
    ranks = max(launch["ranks"] for launch in header_of(file).launches)
    sums = {column: np.zeros(ranks) for column in (*_PHASES, "total_seconds")}
    for timings in columns_in_chunks(file["timings"], ["rank", *sums]):
        for column, seconds in sums.items():
            np.add.at(seconds, timings["rank"], timings[column])
    return sums
