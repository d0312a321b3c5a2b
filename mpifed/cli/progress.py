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

Row = dict[str, float]
_SHOWN = ("train_loss", "test_loss", "test_accuracy", "validation_accuracy", "personal_accuracy", "distance")
_OWN = ("metric_", "personal_metric_", "validation_metric_", "algorithm_")
_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "prterun", "orterun")
_SECONDS_BETWEEN_LINES = 10


@contextlib.contextmanager
def progress(rounds: int) -> Iterator[Callable[[Row], None]]:
    with (_bar if _on_a_terminal() else _lines)(rounds) as show:
        latest: Row = {}

        def on_round(row: Row) -> None:
            shown = [*_SHOWN, *(name for name in row if name.startswith(_OWN))]
            latest.update({name: row[name] for name in shown if not math.isnan(row[name])})
            show(int(row["round"]), latest)

        yield on_round


def _described(values: Row) -> str:
    return "  ".join(f"{name} {values[name]:.4g}" for name in dict.fromkeys([*_SHOWN, *values]) if name in values)


@contextlib.contextmanager
def _lines(rounds: int) -> Iterator[Callable[[int, Row], None]]:
    due = 0.0
    unsaid: tuple[int, Row] | None = None

    def show(number: int, values: Row, is_last: bool = False) -> None:
        nonlocal due, unsaid
        unsaid = number, values
        if time.monotonic() >= due or is_last:
            due, unsaid = time.monotonic() + _SECONDS_BETWEEN_LINES, None
            say(f"round {number}/{rounds}  {_described(values)}", sys.stdout)

    yield show
    if unsaid:
        show(*unsaid, is_last=True)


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

    def show(number: int, values: Row) -> None:
        bar.update(task, completed=number, description=_described(values))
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
