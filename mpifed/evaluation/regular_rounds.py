"""The rounds that a run of any length evaluates, by `run.eval_every` or `run.eval_seconds`."""

from typing import NamedTuple

from mpifed.experiment.run import Run
from mpifed.ragged import Array
from mpifed.schedule.jobs import SAME_INSTANT


class RoundSpan(NamedTuple):
    """A round, with the simulated times at which the one before and it itself ended."""

    round: int = 0
    began: float = 0.0
    ended: float = 0.0


def span_in(sim_times: Array, round_number: int) -> RoundSpan:
    """Return a round's span, from the column `sim_time` of a trace's /rounds."""
    return RoundSpan(round_number, float(sim_times[max(round_number - 1, 0)]), float(sim_times[round_number]))


def is_regular(run: Run, span: RoundSpan) -> bool:
    """Return whether a run of any length evaluates that round, and not only one that ends with it."""
    if span.round == 0:
        return True
    if run.eval_seconds:
        return _multiples_reached(span.ended, run.eval_seconds) > _multiples_reached(span.began, run.eval_seconds)
    return run.eval_every > 0 and span.round % run.eval_every == 0


def _multiples_reached(time: float, seconds: float) -> float:
    return time * (1 + SAME_INSTANT) // seconds
