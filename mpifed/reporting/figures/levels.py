"""The figure of the global model's score at each level of `[capacity]`."""

from collections.abc import Mapping

import numpy as np
from matplotlib.ticker import PercentFormatter

from mpifed.reporting.figures.style import Exhibit, line_style, panels
from mpifed.reporting.runs import RunSummary

_MOST_IN_A_LEGEND = 8


def draw_levels(runs: Mapping[str, RunSummary]) -> Exhibit | None:
    """Plot a line for each level against the simulated time: its accuracy or, without one, its loss."""
    runs = {name: run for name, run in runs.items() if _columns(run, "loss")}
    if not runs:
        return None
    figure, axes = panels(list(runs), across=3)
    for panel, run in zip(axes, runs.values(), strict=True):
        score = "accuracy" if _columns(run, "accuracy") else "loss"
        columns = _columns(run, score)
        for number, (level, column) in enumerate(columns.items()):
            is_scored = np.isfinite(run.rounds[column])
            values = run.rounds[column][is_scored]
            last = f"{values[-1]:.1%}" if score == "accuracy" else f"{values[-1]:.4g}"
            panel.plot(run.rounds["sim_time"][is_scored], values, label=f"{level:g}: {last}", **line_style(number))
        panel.set(xlabel="simulated time (s)", ylabel=f"test {score}")
        if score == "accuracy":
            panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        panel.legend(handles=panel.lines[:: -(-len(columns) // _MOST_IN_A_LEGEND)], title="level")
    caption = "The global model, cut to each level. The legend has the last score of each."
    return Exhibit("levels", "Scores by level", caption, figure)


def _columns(run: RunSummary, score: str) -> dict[float, str]:
    """Return that score's column for each level, the widest first."""
    prefix = f"{score}_at_"
    columns = [name for name in run.rounds if name.startswith(prefix) and run.has(name)]
    return dict(sorted(((float(name.removeprefix(prefix)), name) for name in columns), reverse=True))
