"""A bar on a terminal, and plain periodic lines in a batch log."""

import contextlib
import math
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from mpifed.cli.terminal import say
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
_OWN = ("metric_", "personal_metric_", "validation_metric_", "algorithm_")
_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "prterun", "orterun")
_SECONDS_BETWEEN_LINES = 10


@contextlib.contextmanager
def progress(experiment: Experiment) -> Iterator[Callable[[Row], None]]:
    with (_bar if _on_a_terminal() else _lines)(experiment.rounds) as show:
        yield lambda row: show(int(row["round"]), _measured(row, experiment))


def _measured(row: Row, experiment: Experiment) -> Row:
    """What is shown of one round."""
    values = dict(row)
    for samples in ("test", "validation", "personal"):
        column = cross_entropy_column(dict(experiment.model), samples)
        if column in row:
            values[f"{samples}_perplexity"] = float(perplexity(row[column]))
    shown = [*_SHOWN, *(name for name in row if name.startswith(_OWN))]
    return {name: values[name] for name in shown if not math.isnan(values.get(name, math.nan))}


def _scores(values: Row) -> Row:
    """Those that only an evaluated round has."""
    return {name: value for name, value in values.items() if not name.startswith(("train_", "algorithm_"))}


def _described(values: Row) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in values.items())


@contextlib.contextmanager
def _lines(rounds: int) -> Iterator[Callable[[int, Row], None]]:
    """A line has one round's values. The latest evaluation gets a line of its own if it has had none."""
    due = 0.0
    unsaid: dict[int, Row] = {}

    def say_the_rest() -> None:
        for number, values in unsaid.items():
            say(f"round {number}/{rounds}  {_described(values)}", sys.stdout)
        unsaid.clear()

    def show(number: int, values: Row) -> None:
        nonlocal due, unsaid
        unsaid = {} if _scores(values) else {earlier: its for earlier, its in unsaid.items() if _scores(its)}
        unsaid[number] = values
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            say_the_rest()

    yield show
    say_the_rest()


@contextlib.contextmanager
def _bar(rounds: int) -> Iterator[Callable[[int, Row], None]]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.MofNCompleteColumn(),
        bars.BarColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        "{task.description}",
    )
    bar = bars.Progress(*columns, console=Console(force_terminal=True, soft_wrap=True), refresh_per_second=4)
    task = bar.add_task("", total=rounds)

    evaluation = ""

    def show(number: int, values: Row) -> None:
        nonlocal evaluation
        description = _described(values)
        if scores := _scores(values):
            evaluation = f"  (round {number}: {_described(scores)})"
        else:
            description += evaluation
        bar.update(task, completed=number, description=description)
        bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def _on_a_terminal() -> bool:
    """A launcher gives its ranks a pipe or a terminal of its own, so it is the launcher's output that counts."""
    with contextlib.suppress(OSError, ValueError, psutil.Error):
        if sys.stdout.isatty() or stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
            for parent in psutil.Process().parents()[:2]:
                if parent.name() in _LAUNCHERS:
                    return str(Path(f"/proc/{parent.pid}/fd/1").readlink()).startswith(("/dev/pts/", "/dev/tty"))
    return sys.stdout.isatty() and "SLURM_STEP_ID" not in os.environ
