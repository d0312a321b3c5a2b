"""The server's half of a round. Every rank takes the same step from the same totals."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from mpifed.algorithms.server_view import PrivateServerView, ServerView
from mpifed.errors import Diverged
from mpifed.models.model import Weights
from mpifed.rounds.accumulator import Totals
from mpifed.rounds.node_sum import ALL_PLACES, Places
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.schedule.jobs import RoundPlan


def next_state(setup: Setup, state: State, plan: RoundPlan, totals: Totals) -> State:
    """Return the state after the round, in which each node with an update takes its step."""
    models = list(state.models)
    optimizers = list(state.optimizers)
    for node, (places, update, buffers, held) in totals.updates.items():
        view = _server_view(setup, models[node], totals, plan, places)
        parameters, optimizers[node] = _step(setup, update, view, optimizers[node], held)
        models[node] = Weights(parameters, buffers)

    versions_in_use = set(plan.end.in_flight["started"].tolist())
    return State(
        clock=plan.end,
        models=tuple(models),
        optimizers=tuple(optimizers),
        server=totals.server if totals.updates else state.server,
        older={started: state.version(started) for started in versions_in_use},
        history=setup.policy.remember(state.history, plan, totals.finished.losses),
    )


def _server_view(setup: Setup, model: Weights, totals: Totals, plan: RoundPlan, places: Places) -> ServerView:
    """Return what a node's step may know: its model, the server's state, and the numbers of the updates at `places`."""
    finished = totals.finished
    round_number = plan.end.round
    local_lr = setup.experiment.local.rate(round_number)
    if setup.experiment.privacy.adds_noise:
        return PrivateServerView(round_number, local_lr, model.parameters, totals.server)
    weights = finished.weighting.cohort.weights[places]
    node_weight = 1.0 if places is ALL_PLACES else weights.sum()
    return ServerView(
        round=round_number,
        local_lr=local_lr,
        parameters=model.parameters,
        server=totals.server,
        weights=weights / node_weight,
        staleness=round_number - plan.used["started"][places],
        norms=finished.norms[places],
        losses=finished.losses[places],
        records={name: values[places] for name, values in finished.records.items()},
        clients=plan.used["client"][places],
        coefficients=finished.weighting.coefficients[places] / node_weight,
        start_losses=plan.start_losses,
    )


def _step(
    setup: Setup, update: Tensor, view: ServerView, optimizer: Mapping[str, Tensor], held: Tensor | None
) -> tuple[Tensor, Mapping[str, Tensor]]:
    """Pass the update through the algorithm and the server's optimizer. Return the new parameters and its new state."""
    update = setup.runner.server_step(_with_zeros_for_personal_layers(update, setup), view)
    update = _with_zeros_for_personal_layers(update, setup)
    step, new_optimizer = setup.server_optimizer.step(update, view, optimizer)
    if held is not None:
        held = setup.server_optimizer.reach(_with_zeros_for_personal_layers(held, setup), optimizer)
        step = torch.where(held, step, 0)
        new_optimizer = _changed_only_where(held, optimizer, new_optimizer)
    parameters = view.parameters + step
    if not math.isfinite(parameters.sum()):
        raise Diverged(f"In round {view.round}, the server's step left the model not finite. Lower server.lr.")
    return parameters, new_optimizer


def _changed_only_where(held: Tensor, old: Mapping[str, Tensor], new: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return an optimizer's new state, with the old one in the other coordinates. A vector that it lacks is 0."""
    state = dict(new)
    for name, values in {**old, **new}.items():
        if values.shape == held.shape:
            state[name] = torch.where(held, new.get(name, 0), old.get(name, 0))
    return state


def _with_zeros_for_personal_layers(update: Tensor, setup: Setup) -> Tensor:
    """Return the update at the model's full size. The server never moves a personal layer."""
    personal_size = setup.model.layout.size - setup.shared_size
    if not personal_size:
        return update
    return functional.pad(update[: setup.shared_size], (0, personal_size))
