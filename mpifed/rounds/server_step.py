"""The server's half of a round. Every rank takes the same step from the same totals."""

import math
from dataclasses import replace

from torch.nn import functional

from mpifed.algorithms.base import ServerView
from mpifed.errors import Diverged
from mpifed.models.model import Weights
from mpifed.rounds.accumulator import Totals
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.schedule.jobs import RoundPlan


def next_state(setup: Setup, state: State, plan: RoundPlan, totals: Totals) -> State:
    experiment, number, server = setup.experiment, plan.end.round, totals.server
    downloads = set(plan.end.in_flight["started"].tolist())
    state = replace(
        state,
        clock=plan.end,
        older={started: state.downloaded_in(started) for started in downloads},
        older_server={started: state.server_downloaded_in(started) for started in downloads},
        history=setup.schedule.selector.remember(state.history, plan, totals.finished.losses),
    )
    if totals.update is None:
        return state
    update, personal = totals.update, (0, len(state.weights.parameters) - setup.shared_size)
    finished = totals.finished
    view = ServerView(
        round=number,
        local_lr=experiment.local.rate(number),
        parameters=state.weights.parameters,
        server=server,
        weights=finished.weighting.cohort.weights,
        staleness=number - plan.used["started"],
        norms=finished.norms,
        losses=finished.losses,
        records=finished.records,
    )
    update = setup.runner.server_step(functional.pad(update, personal) if personal[1] else update, view)
    update = functional.pad(update[: setup.shared_size], personal) if personal[1] else update
    step, optimizer = setup.server_optimizer.step(update, view, state.optimizer)
    parameters = state.weights.parameters + step
    if not math.isfinite(parameters.sum()):
        raise Diverged(f"In round {number}, the server's step left the model not finite. Lower server.lr.")
    return replace(state, weights=Weights(parameters, totals.buffers), server=server, optimizer=optimizer)
