"""Figures with one curve for each line of the table: its mean over seeds, in a band from the least to the most."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mpifed.experiment.sections import classes_of
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.reporting.comparison import Comparison
from mpifed.reporting.figures.style import MOST_LINES, Exhibit, add_legend, line_style, panels, spread_evenly
from mpifed.reporting.line import Line
from mpifed.reporting.runs import RunSummary
from mpifed.reporting.target import Target


class _Quantity(NamedTuple):
    """What a figure has on its y axis."""

    title: str
    column: str
    personal_column: str | None = None


class _Plot(NamedTuple):
    """The columns that one panel draws."""

    x: str
    y: str
    personal_y: str | None = None


_QUANTITIES = {
    "accuracy": _Quantity("Accuracy", "test_accuracy", "personal_accuracy"),
    "loss": _Quantity("Test loss", "test_loss", "personal_loss"),
    "perplexity": _Quantity("Perplexity", "test_perplexity", "personal_perplexity"),
    "unseen_accuracy": _Quantity("Accuracy on unseen clients", "unseen_accuracy"),
    "training_loss": _Quantity("Training loss", "train_loss"),
    "distance": _Quantity("Distance to the optimum", "distance"),
    "consensus": _Quantity("Mean squared distance of the clients' models from their mean", "consensus_distance"),
    "gradient_norm": _Quantity("Norm of the true gradient", "gradient_norm"),
}
_X_LABELS = {
    "round": "round",
    "sim_time": "simulated time (s)",
    "epsilon": "epsilon",
    "imagined_epsilon": "imagined epsilon",
    "bytes_up": "bytes uploaded",
    "joules": "energy (J)",
}
_LEAST_TOPS = {"chi2": 0.01, "step_scale": 1.1}
"""These axes reach at least so high, or rounding noise would fill the panel."""
_TARGET_STYLE: dict[str, Any] = {"color": "0.35", "linestyle": (0, (1, 1.5)), "linewidth": 1}
_MOST_POINTS = 400
_WIDEST_LINEAR_RATIO = 30

_ON_BANDS = "Each line is the mean over seeds, and its band runs from the least to the most."
_ON_BIAS = (
    "chi2 is how far a round's effective weights are from the intended ones; FedNova keeps it at 0. "
    "A step_scale above 1 means that the server steps past its clients' models."
)
_ON_EPSILONS = {
    "epsilon": " Epsilon is at delta {}.",
    "imagined_epsilon": " The imagined epsilon is that of a larger run with noise_cohort, at delta {}.",
}


def curve_exhibits(comparison: Comparison) -> Iterator[Exhibit]:
    """Yield each measured quantity over rounds and time, the main one over its costs, and the rounds' bias."""
    best = comparison.ranked[:MOST_LINES]
    lines = [line for line in comparison.lines if line in best]
    runs = [run for line in lines for run in line.series.runs]
    on_left_out = ""
    if len(lines) < len(comparison.lines):
        on_left_out = f" Only the {'best' if comparison.can_choose else 'first'} {MOST_LINES} series are drawn."

    main_name = comparison.score_name.replace(" ", "_")
    quantities = _QUANTITIES | _users_metrics(runs)
    if main_name not in quantities:  # a validation score, where there is no test set
        quantities = {main_name: _Quantity(comparison.score_name.capitalize(), main_name)} | quantities
    target = comparison.target
    if target and comparison.criterion.samples == "validation":
        column = comparison.criterion.column_of(target.measure)
        quantities.setdefault(column, _Quantity(f"Validation {target.measure}", column))
    for name, quantity in quantities.items():
        plots = [_Plot(x, quantity.column, quantity.personal_column) for x in ("round", "sim_time")]
        yield from _exhibit(name, quantity.title, _ON_BANDS + on_left_out, plots, lines, target)

    costs = _costs(runs)
    if costs:
        main = quantities[main_name]
        plots = [_Plot(x, main.column, main.personal_column) for x in costs]
        caption = _ON_BANDS + on_left_out + "".join(costs.values())
        yield from _exhibit("costs", f"{main.title} against its costs", caption, plots, lines, target)

    plots = [_Plot("round", "chi2"), _Plot("round", "step_scale")]
    yield from _exhibit("bias", "Bias and step scale", _ON_BIAS + on_left_out, plots, lines)


def _users_metrics(runs: Sequence[RunSummary]) -> dict[str, _Quantity]:
    columns = {name.removeprefix("personal_") for run in runs for name in run.rounds}
    return {
        name: _Quantity(f"Your metric {name.removeprefix('metric_')}", name, f"personal_{name}")
        for name in sorted(columns)
        if name.startswith("metric_")
    }


def _costs(runs: Sequence[RunSummary]) -> dict[str, str]:
    """Return the columns of cost that some run has, each with what the caption says of it."""
    costs = {}
    for column, caption in _ON_EPSILONS.items():
        deltas = {f"{run.header.config['privacy']['delta']:g}" for run in runs if run.has(column)}
        if deltas:
            costs[column] = caption.format(", ".join(sorted(deltas)))
    if any(map(_compresses, runs)):
        costs["bytes_up"] = ""
    if any(run.has("joules") for run in runs):
        costs["joules"] = " Energy counts late and dropped jobs too."
    return costs


def _compresses(run: RunSummary) -> bool:
    """A kind that this release does not know is taken for a compressor."""
    settings = classes_of("compression").get(run.header.config["compression"]["kind"])
    return settings is None or Trait.COMPRESSES in settings.all_traits()


def _exhibit(
    name: str, title: str, caption: str, plots: Sequence[_Plot], lines: Sequence[Line], target: Target | None = None
) -> Iterator[Exhibit]:
    """Yield a figure with a panel for each plot, unless no line has anything to draw."""
    figure, axes = panels([""] * len(plots), across=2, height=2.7)
    labels: dict[int, str] = {}
    target_keys: dict[str, Line2D] = {}
    for panel, plot in zip(axes, plots, strict=True):
        for number, line in enumerate(lines):
            y = _column_to_draw(plot, line, lines)
            if y is None:
                continue
            # A diverged run is drawn only if its series has no other, since it would swamp the scale.
            runs = [run for run in line.runs or line.series.runs if run.has(y) and run.has(plot.x)]
            if runs:
                _draw_band(panel, [_known_points(run, plot.x, y) for run in runs], line_style(number))
                has_diverged = all(run.header.status == "diverged" for run in runs)
                labels[number] = f"{line.label} (diverged)" if has_diverged else line.label
        if target and any(line.criterion.column_of(target.measure) in (plot.y, plot.personal_y) for line in lines):
            target_keys["target"] = panel.axhline(target.value, **_TARGET_STYLE)
        _set_axes(panel, plot)
    if labels:
        keys = [Line2D([], [], **line_style(number)) for number in labels]
        add_legend(figure, [*keys, *target_keys.values()], [*labels.values(), *target_keys])
        yield Exhibit(name, title, caption, figure)


def _column_to_draw(plot: _Plot, line: Line, lines: Sequence[Line]) -> str | None:
    """A quantity that has no personal form is drawn once for a series, by its global line if it has one."""
    if not line.criterion.is_personal:
        return plot.y
    if plot.personal_y:
        return plot.personal_y
    is_only_line = sum(other.series is line.series for other in lines) == 1
    return plot.y if is_only_line else None


def _known_points(run: RunSummary, x: str, y: str) -> tuple[Array, Array]:
    is_known = np.isfinite(run.rounds[x] + run.rounds[y])
    return run.rounds[x][is_known], run.rounds[y][is_known]


def _draw_band(panel: Axes, curves: Sequence[tuple[Array, Array]], style: dict[str, Any]) -> None:
    """Draw the curves' mean and range as far as all have come. Each is interpolated between its points."""
    common_end = min(xs[-1] for xs, _ in curves)
    grid = np.unique(np.concatenate([xs for xs, _ in curves]))
    grid = grid[grid <= common_end]
    grid = grid[spread_evenly(len(grid), _MOST_POINTS)]
    values = np.array([np.interp(grid, xs, ys) for xs, ys in curves])
    panel.plot(grid, values.mean(0), marker="o" if len(grid) < 3 else "", markersize=3, **style)
    if len(curves) > 1:
        panel.fill_between(grid, values.min(0), values.max(0), color=style["color"], alpha=0.15, linewidth=0)


def _set_axes(panel: Axes, plot: _Plot) -> None:
    y_label = plot.y.removeprefix("test_").removeprefix("metric_").replace("_", " ")
    panel.set(xlabel=_X_LABELS[plot.x], ylabel=y_label)
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=plot.x == "round"))
    panel.grid(alpha=0.25)
    least, most = panel.dataLim.intervaly
    if plot.y.endswith("_accuracy") and "metric" not in plot.y:
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    elif plot.y in _LEAST_TOPS:
        top = max(1.1 * most, _LEAST_TOPS[plot.y])
        panel.set_ylim(-0.03 * top, top)
    elif least > 0 and most > _WIDEST_LINEAR_RATIO * least:
        panel.set_yscale("log")
