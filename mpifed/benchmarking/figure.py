"""The standings as one figure: a row of dots for each method, and a column of panels for each population."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from mpifed.benchmarking.measures import Measure, measures_of, why_missing
from mpifed.benchmarking.standings import Standing
from mpifed.benchmarking.task import Task
from mpifed.errors import BadInput, abridged
from mpifed.reporting.figures.style import BLUE, GREY, ORANGE, as_text, house_style, panels

_SUFFIXES = (".png", ".pdf", ".svg")
_INCHES_A_METHOD = 0.16
_INCHES_OF_MARGINS = 0.65
_NAME_CHARACTERS = 30


def check_figure_file(file: Path) -> None:
    if file.suffix.lower() not in _SUFFIXES:
        raise BadInput(f"--figure is {file}, and its ending gives the format. Use one of {abridged(_SUFFIXES)}.")


def save_figure(task: Task, standings: Sequence[Standing], file: Path) -> None:
    with house_style():
        file.parent.mkdir(parents=True, exist_ok=True)
        draw(task, standings).savefig(file)


def draw(task: Task, standings: Sequence[Standing]) -> Figure:
    """Draw the accuracy at the end above, and the time to the target below."""
    populations = list(task.populations)
    methods = list(dict.fromkeys(one.method for one in standings))
    height = _INCHES_A_METHOD * len(methods) + _INCHES_OF_MARGINS
    figure, axes = panels(populations * 2, len(populations), height)
    above, below = axes[: len(populations)], axes[len(populations) :]
    measures = measures_of(task.rules)
    has_stored = any(one.is_stored for one in standings)

    for row, measure in ((above, measures["accuracy"]), (below, measures["time"])):
        for panel, population in zip(row, populations, strict=True):
            _draw_dots(panel, [one for one in standings if one.population == population], measure, has_stored)
        for panel in row[1:]:
            panel.sharex(row[0])
        row[0].set_yticklabels([as_text(method, _NAME_CHARACTERS) for method in methods])
    above[0].xaxis.set_major_formatter(PercentFormatter(1))
    above[0].locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10])
    above[0].autoscale(axis="x")
    below[0].set_xlim(0, 1.03 * task.rules.seconds)
    for panel in below:
        panel.set_xlabel(f"{measures['time'].heading} (simulated s)")
    return figure


def _draw_dots(panel: Axes, standings: Sequence[Standing], measure: Measure, has_stored: bool) -> None:
    """A dot is the mean, and its bar goes from the worst seed to the best. Among stored rows, new ones are orange."""
    for place, standing in enumerate(standings):
        values = standing.values(measure.name)
        if not values:
            at_the_right = panel.get_yaxis_transform()
            panel.text(1, place, why_missing(standing), transform=at_the_right, ha="right", va="center", color=GREY)
            continue
        colour = ORANGE if has_stored and not standing.is_stored else BLUE
        panel.plot([min(values), max(values)], [place, place], color=colour, alpha=0.5)
        panel.plot(np.mean(values), place, "o", color=colour, markersize=4)
    panel.set_yticks(range(len(standings)), [""] * len(standings))
    panel.set(ylim=(len(standings) - 0.5, -0.5), xlabel=measure.heading)
    panel.grid(alpha=0.25, linewidth=0.5)
