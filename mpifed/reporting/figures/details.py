"""Figures with one panel for each of a few runs."""

from collections.abc import Iterator
from dataclasses import replace

from mpifed.reporting.comparison import Comparison
from mpifed.reporting.figures.clients import draw_accuracies, draw_labels, draw_weights
from mpifed.reporting.figures.clusters import draw_clusters
from mpifed.reporting.figures.levels import draw_levels
from mpifed.reporting.figures.real_time import draw_real_time
from mpifed.reporting.figures.style import Exhibit
from mpifed.reporting.figures.timeline import draw_timeline

_MOST_RUNS = 6


def detail_exhibits(comparison: Comparison) -> Iterator[Exhibit]:
    """Yield the figures that some run has data for. They show the first seed of the best series."""
    best_first = [*comparison.best_of_each_family(), *comparison.ranked]
    first_seeds = {line.series.name: line.series.runs[0] for line in best_first}
    names = list(first_seeds)[:_MOST_RUNS]
    runs = {name: first_seeds[name] for name in sorted(names)}
    shown = "each series"
    if len(runs) < len(first_seeds):
        shown = f"the {'best' if comparison.can_choose else 'first'} {len(runs)} of {len(first_seeds)} series"

    for draw in (draw_levels, draw_weights, draw_timeline, draw_labels, draw_clusters, draw_accuracies, draw_real_time):
        exhibit = draw(runs)
        if exhibit:
            yield replace(exhibit, caption=f"{exhibit.caption} Shown: the first seed of {shown}.")
