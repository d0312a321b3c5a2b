"""Collecting the updates of a cloud's round, which has one edge round or several."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mpifed.algorithms.weighting import Weighting
from mpifed.parallel.reducer import Reducer
from mpifed.rounds.accumulator import FinishedRound, Totals
from mpifed.rounds.collection import Assignment, Collection
from mpifed.rounds.state import State
from mpifed.schedule.jobs import RoundPlan
from mpifed.topologies.hierarchy.clock import CloudPlan, side_by_side
from mpifed.topologies.hierarchy.edge_models import EdgeModels
from mpifed.topologies.hierarchy.edges import Edges
from mpifed.topologies.hierarchy.weights import TwoLevels


class OneEdgeRound(Collection):
    """All jobs start from the cloud's model, so one sum serves all edges."""

    def __init__(self, state: State, plan: CloudPlan, levels: TwoLevels) -> None:
        jobs = plan.jobs.copy()
        jobs["node"] = 0
        super().__init__(Assignment(state, RoundPlan(jobs, plan.idle_seconds, plan.end), levels.overall()))
        self._plan = plan

    def totals(self) -> Totals:
        finished = _as_one_round([self._totals.finished], self._plan, self._whole_round.weighting)
        return replace(self._totals, finished=finished)


class SeveralEdgeRounds(Collection):
    """Each edge round is an assignment, in which all edges train side by side from their own models."""

    def __init__(self, state: State, plan: CloudPlan, levels: TwoLevels, edges: Edges, reducer: Reducer) -> None:
        super().__init__(Assignment(state, plan, levels.overall()))
        self._plan = plan
        self._levels = levels
        self._edges = edges
        self._reducer = reducer
        self._models = EdgeModels(state, edges.count)
        self._finished: list[FinishedRound] = []

    def assignments(self) -> Iterator[Assignment]:
        for number, plans in enumerate(self._plan.edge_rounds):
            jobs = side_by_side(plans, self._plan.end)
            yield Assignment(self._models.as_state(), jobs, self._levels.at_edges(number))

    def add(self, totals: Totals) -> None:
        super().add(totals)
        self._models.add(totals)
        self._finished.append(totals.finished)

    def totals(self) -> Totals:
        updates = self._models.cloud_updates(self._levels.edge_coefficients, self._edges.shares, self._reducer)
        finished = _as_one_round(self._finished, self._plan, self._whole_round.weighting)
        return replace(self._totals, updates=updates, finished=finished)


def _as_one_round(edge_rounds: Sequence[FinishedRound], plan: CloudPlan, weighting: Weighting) -> FinishedRound:
    """Return what the trace records of the cloud's round."""
    first = edge_rounds[0]
    return replace(
        first,
        plan=RoundPlan(plan.jobs, plan.idle_seconds, first.plan.end),
        weighting=weighting,
        losses=np.concatenate([one.losses for one in edge_rounds]),
        norms=np.concatenate([one.norms for one in edge_rounds]),
        records={name: np.concatenate([one.records[name] for one in edge_rounds]) for name in first.records},
    )
