"""The server's half of a round. Every rank takes the same step from the same totals."""

import math

import numpy as np

from mpifed.algorithms.server import server_step
from mpifed.errors import Diverged
from mpifed.models.model import Weights
from mpifed.rounds.problem import Problem
from mpifed.rounds.state import State
from mpifed.rounds.totals import Totals
from mpifed.rounds.vetting import vetted_finish
from mpifed.schedule.jobs import RoundPlan


def next_state(problem: Problem, state: State, plan: RoundPlan, totals: Totals) -> State:
    experiment, number = problem.experiment, plan.end.round
    older = {started: state.downloaded_in(started) for started in set(plan.end.in_flight["started"].tolist())}
    if not len(plan.used):
        return State(plan.end, state.weights, state.server, state.optimizer, older)
    for client in plan.used["client"][np.isinf(totals.norms)][:1]:
        raise Diverged(
            f"In round {number}, the update of client {client} is not finite, or beyond all use. Lower local.lr."
        )
    sums = totals.sums()
    server = {name: kept + sums.get(name, 0) for name, kept in state.server.items()}
    problem.seed_algorithm(number, 1)
    update = vetted_finish(problem.algorithm, totals.update(), server)
    step, optimizer = server_step(experiment.server, update, experiment.local.rate(number), state.optimizer)
    parameters = state.weights.parameters + step
    if not math.isfinite(parameters.sum()):
        raise Diverged(f"In round {number}, the server's step left the model not finite. Lower server.lr.")
    buffers = totals.buffers() if problem.model.has_buffers else state.weights.buffers
    return State(plan.end, Weights(parameters, buffers), server, optimizer, older)
