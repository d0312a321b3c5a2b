"""How a round's updates come together: in one go or, under some topologies, in several."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mpifed.algorithms.weighting import Weighting
    from mpifed.rounds.accumulator import Totals
    from mpifed.rounds.state import State
    from mpifed.schedule.jobs import RoundPlan


class Assignment(NamedTuple):
    """Jobs that are trained and added up in one go."""

    state: State
    """It has the models that the jobs start from."""
    plan: RoundPlan
    """The jobs. Only the used ones are trained: the others are late, or drop out."""
    weighting: Weighting
    """How much each update counts."""


class Collection:
    """Hands out a round's assignments, and takes in the totals of each. By itself it has one assignment."""

    _totals: Totals

    def __init__(self, whole_round: Assignment) -> None:
        self._whole_round = whole_round

    def assignments(self) -> Iterator[Assignment]:
        """Yield what to train. The totals of each are added before the next is asked for."""
        yield self._whole_round

    def add(self, totals: Totals) -> None:
        self._totals = totals

    def totals(self) -> Totals:
        """Return the updates that the server steps with. All ranks call this together."""
        return self._totals
