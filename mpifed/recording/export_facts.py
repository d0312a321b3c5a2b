"""What a checkpoint records, so that a model can be exported without the run's code or data."""

import json
from typing import Any

import torch
from torch import Tensor

from mpifed.experiment.algorithm import recorded_traits
from mpifed.models.adapters import describe_adapter
from mpifed.models.model import Model
from mpifed.ragged import Array
from mpifed.randomness import seeded_globally
from mpifed.rounds.setup import Setup

_MOST_DRAWN_BYTES = 2**20
"""Randomly drawn frozen weights are checkpointed up to this size. An export builds larger ones again."""


def describe_exports(setup: Setup) -> tuple[dict[str, str], dict[str, Array]]:
    """Return the checkpoint's attributes and arrays for exports. They stay the same throughout a run."""
    model = setup.model
    adapter, arrays = describe_adapter(model)
    drawn = _drawn_frozen_weights(model)
    if sum(tensor.nbytes for tensor in drawn.values()) <= _MOST_DRAWN_BYTES:
        arrays |= {f"drawn/{key}": tensor.detach().cpu().numpy() for key, tensor in drawn.items()}
    facts = {
        "drawn": list(drawn),
        "unsaved": sorted(model.unsaved),
        "drawn_unsaved": sorted(model.random_unsaved),
        "static_counts": [slot.name for slot in model.layout.integer_buffers if slot.name in model.static],
        "levels": setup.capacity.levels,
        "algorithm_traits": recorded_traits(setup.experiment.algorithm),
        **setup.runner.export_facts(),
        "topology": setup.topology.export_facts(),
    }
    facts["personal_state"] = facts["personal_state"] or _find_personal_state(setup)
    return {"adapter": json.dumps(adapter), "exports": json.dumps(facts)}, arrays


def _drawn_frozen_weights(model: Model) -> dict[str, Tensor]:
    """Return the state dict's entries that were drawn at random and never change. A tied one has all its keys."""
    names = model.random_frozen - model.changing
    identities = {id(weight) for name, weight in model.module.named_parameters() if name in names}
    state = model.module.state_dict(keep_vars=True)
    return {key: tensor for key, tensor in state.items() if id(tensor) in identities}


def _find_personal_state(setup: Setup) -> str | None:
    """Return the client state that is the personal model, if a user's `personalize` just looks it up, as Ditto's does.

    It must give that state for a client that has it, and the global model for one that has none.
    """
    algorithm = setup.runner.algorithm
    if not setup.runner.is_users or not algorithm.personal:
        return None
    with seeded_globally(0):
        start = torch.rand_like(setup.initial.parameters[None])
        for name in algorithm.client_state:
            kept = torch.rand_like(start)
            gives_the_state = _personalizes_to(kept, algorithm, _LookupOnlyBlock(start, {name: kept}))
            if gives_the_state and _personalizes_to(start, algorithm, _LookupOnlyBlock(start, None)):
                return name
    return None


class _LookupOnlyBlock:
    """As much of a block as it takes to look a state up. Any other use of it raises."""

    def __init__(self, start: Tensor, states: dict[str, Tensor] | None) -> None:
        self.start = start.clone()
        self._states = states
        """None stands for a client that has never trained."""

    def state(self, name: str, default: Tensor | None = None) -> Tensor:
        if self._states is None:
            return torch.zeros_like(self.start) if default is None else default.clone()
        return self._states[name].clone()


def _personalizes_to(expected: Tensor, algorithm: Any, block: _LookupOnlyBlock) -> bool:
    try:
        return torch.equal(algorithm.personalize(block), expected)
    except Exception:
        return False
