"""Figures with one line for each series: its mean over seeds, in a band from the least to the most."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mpifed.reporting.comparison import Comparison, Line
from mpifed.reporting.runs import Run
from mpifed.reporting.style import MOST_LINES, Exhibit, add_legend, line_style, panels

_MOST_POINTS = 400
_X_LABELS = {
    "round": "round",
    "sim_time": "simulated time (s)",
    "epsilon": "epsilon",
    "imagined_epsilon": "imagined epsilon",
    "bytes_up": "bytes uploaded",
    "joules": "energy (J)",
}
_BANDS = "Each line is the mean over seeds, and its band runs from the least to the most."


@dataclass(frozen=True)
class _Panel:
    x: str
    y: str
    personal_y: str | None = None


def curve_exhibits(comparison: Comparison) -> Iterator[Exhibit]:
    shown = comparison.ranked[:MOST_LINES]
    lines = [line for line in comparison.lines if line in shown]
    which = "best" if comparison.can_choose else "first"
    left_out = f" Only the {which} {MOST_LINES} series are drawn." * (len(lines) < len(comparison.lines))
    over_both = {
        "accuracy": ("Accuracy", "test_accuracy", "personal_accuracy"),
        "loss": ("Test loss", "test_loss", "personal_loss"),
        "perplexity": ("Perplexity", "test_perplexity", "personal_perplexity"),
        "unseen_accuracy": ("Accuracy on unseen clients", "unseen_accuracy", None),
        "training_loss": ("Training loss", "train_loss", None),
        "distance": ("Distance to the optimum", "distance", None),
        "gradient_norm": ("Norm of the true gradient", "gradient_norm", None),
    }
    if comparison.kind.startswith("validation"):
        column = comparison.kind.replace(" ", "_")
        over_both = {column: (comparison.kind.capitalize(), column, None), **over_both}
    columns = {name.removeprefix("personal_") for line in lines for run in line.series.runs for name in run.rounds}
    metrics = {name for name in columns if name.startswith("metric_")}
    over_both |= {
        name: (f"Your metric {name.removeprefix('metric_')}", name, f"personal_{name}") for name in sorted(metrics)
    }
    for name, (title, y, personal_y) in over_both.items():
        yield from _exhibit(
            name, title, _BANDS + left_out, [_Panel(x, y, personal_y) for x in ("round", "sim_time")], lines
        )
    if costs := _costs([run for line in lines for run in line.series.runs]):
        title, y, personal_y = over_both[comparison.kind.replace(" ", "_")]
        wanted = [_Panel(x, y, personal_y) for x in costs]
        yield from _exhibit(
            "costs", f"{title} against its costs", _BANDS + left_out + "".join(costs.values()), wanted, lines
        )
    caption = (
        "chi2 is how far a round's effective weights are from the intended ones; FedNova keeps it at 0. "
        "A step_scale above 1 means that the server steps past its clients' models."
    )
    yield from _exhibit(
        "bias",
        "Bias and step scale",
        caption + left_out,
        [_Panel("round", "chi2"), _Panel("round", "step_scale")],
        lines,
    )


def _costs(runs: Sequence[Run]) -> dict[str, str]:
    """Those that some run has, each with what the caption says of it."""
    costs = {}
    captions = {
        "epsilon": " Epsilon is at delta {}.",
        "imagined_epsilon": " The imagined epsilon is that of a larger run with noise_cohort, at delta {}.",
    }
    for column, caption in captions.items():
        if deltas := {f"{run.header.config['privacy']['delta']:g}" for run in runs if run.has(column)}:
            costs[column] = caption.format(", ".join(sorted(deltas)))
    if any(run.header.config["compression"]["kind"] != "none" for run in runs):
        costs["bytes_up"] = ""
    if any(run.has("joules") for run in runs):
        costs["joules"] = " Energy counts late and dropped jobs too."
    return costs


def _exhibit(name: str, title: str, caption: str, wanted: Sequence[_Panel], lines: Sequence[Line]) -> Iterator[Exhibit]:
    figure, axes = panels([""] * len(wanted), across=2, height=2.7)
    drawn: dict[int, str] = {}
    for panel, spec in zip(axes, wanted, strict=True):
        for number, line in enumerate(lines):
            is_only_line = sum(other.series is line.series for other in lines) == 1
            column = (
                spec.y if line.measure.model == "global" or (is_only_line and not spec.personal_y) else spec.personal_y
            )
            # A diverged run is drawn only if its series has no other: it would swamp the scale.
            runs = [run for run in line.runs or line.series.runs if column and run.has(column) and run.has(spec.x)]
            if column and runs:
                draw_band(panel, runs, spec.x, column, line_style(number))
                drawn[number] = line.label + " (diverged)" * all(run.header.status == "diverged" for run in runs)
        _finish(panel, spec)
    if drawn:
        add_legend(figure, [Line2D([], [], **line_style(number)) for number in drawn], list(drawn.values()))
        yield Exhibit(name, title, caption, figure)


def draw_band(panel: Axes, runs: Sequence[Run], x: str, y: str, style: dict[str, Any]) -> None:
    """As far as all the runs have come. Between evaluations, a run is interpolated."""
    curves = [
        (run.rounds[x][known], run.rounds[y][known])
        for run in runs
        for known in [np.isfinite(run.rounds[x] + run.rounds[y])]
    ]
    grid = np.unique(np.concatenate([xs for xs, _ in curves]))
    grid = grid[grid <= min(xs[-1] for xs, _ in curves)]
    grid = grid[np.linspace(0, len(grid) - 1, min(len(grid), _MOST_POINTS)).round().astype(int)]
    values = np.array([np.interp(grid, xs, ys) for xs, ys in curves])
    panel.plot(grid, values.mean(0), marker="o" if len(grid) < 3 else "", markersize=3, **style)
    if len(runs) > 1:
        panel.fill_between(grid, values.min(0), values.max(0), color=style["color"], alpha=0.15, linewidth=0)


def _finish(panel: Axes, spec: _Panel) -> None:
    panel.set(xlabel=_X_LABELS[spec.x], ylabel=spec.y.removeprefix("test_").removeprefix("metric_").replace("_", " "))
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=spec.x == "round"))
    panel.grid(alpha=0.25)
    least, most = panel.dataLim.intervaly
    if spec.y.endswith("_accuracy") and "metric" not in spec.y:
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    elif spec.y in ("chi2", "step_scale"):
        top = max(1.1 * most, 0.01 if spec.y == "chi2" else 1.1)  # or rounding noise would fill the panel
        panel.set_ylim(-0.03 * top, top)
    elif least > 0 and most > 30 * least:
        panel.set_yscale("log")
