"""Showing a run's progress: a bar on a terminal, and plain periodic lines in a batch log."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator

from mpifed.cli.terminal import is_on_a_terminal, say
from mpifed.experiment.schema import Experiment
from mpifed.experiment.scores import cross_entropy_column, perplexity

Row = dict[str, float]
_SHOWN = (
    "train_loss",
    "test_loss",
    "test_accuracy",
    "test_perplexity",
    "validation_accuracy",
    "validation_perplexity",
    "personal_accuracy",
    "personal_perplexity",
    "distance",
)
_USERS_PREFIXES = ("metric_", "personal_metric_", "validation_metric_", "algorithm_")
_SECONDS_BETWEEN_LINES = 10


@contextlib.contextmanager
def progress(experiment: Experiment) -> Iterator[Callable[[Row], None]]:
    """Give a function that shows each finished round's row."""
    display = _Bar(experiment.rounds) if is_on_a_terminal() else _LogLines(experiment.rounds)
    with display:
        yield lambda row: display.show(int(row["round"]), _values_to_show(row, experiment))


class _LogLines:
    """Prints the latest round now and then. The latest evaluation gets a line of its own if it has had none."""

    def __init__(self, rounds: int) -> None:
        self._rounds = rounds
        self._next_line_at = 0.0
        self._unsaid: dict[int, Row] = {}

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self._say_the_unsaid()

    def show(self, number: int, values: Row) -> None:
        if _evaluation_in(values):
            self._unsaid = {}
        else:
            self._unsaid = {earlier: row for earlier, row in self._unsaid.items() if _evaluation_in(row)}
        self._unsaid[number] = values
        if time.monotonic() >= self._next_line_at:
            self._next_line_at = time.monotonic() + _SECONDS_BETWEEN_LINES
            self._say_the_unsaid()

    def _say_the_unsaid(self) -> None:
        for number, values in self._unsaid.items():
            say(f"round {number}/{self._rounds}  {_worded(values)}", sys.stdout)
        self._unsaid.clear()


class _Bar:
    """Redraws one line with the latest round, and the latest evaluation. It appears with the first round."""

    def __init__(self, rounds: int) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

        self._bar = Progress(
            MofNCompleteColumn(),
            BarColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            "{task.description}",
            console=Console(force_terminal=True, soft_wrap=True),
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("", total=rounds)
        self._last_evaluation = ""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def show(self, number: int, values: Row) -> None:
        description = _worded(values)
        evaluation = _evaluation_in(values)
        if evaluation:
            self._last_evaluation = f"  (round {number}: {_worded(evaluation)})"
        else:
            description += self._last_evaluation
        self._bar.update(self._task, completed=number, description=description)
        self._bar.start()


def _values_to_show(row: Row, experiment: Experiment) -> Row:
    values = dict(row)
    for samples in ("test", "validation", "personal"):
        column = cross_entropy_column(dict(experiment.model), samples)
        if column in row:
            values[f"{samples}_perplexity"] = float(perplexity(row[column]))
    names = [*_SHOWN, *(name for name in row if name.startswith(_USERS_PREFIXES))]
    return {name: values[name] for name in names if name in values and not math.isnan(values[name])}


def _evaluation_in(values: Row) -> Row:
    """Return the values that only an evaluated round has."""
    return {name: value for name, value in values.items() if not name.startswith(("train_", "algorithm_"))}


def _worded(values: Row) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in values.items())
