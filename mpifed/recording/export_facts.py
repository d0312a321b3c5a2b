"""What a checkpoint records, so that a model can be exported without the run's code or data."""

import json
from typing import Any

import torch
from torch import Tensor

from mpifed.experiment.algorithm import recorded_traits
from mpifed.models.adapters import describe_adapter
from mpifed.ragged import Array
from mpifed.randomness import seeded_globally
from mpifed.rounds.setup import Setup

_MOST_DRAWN_BYTES = 2**20
"""A large base is never checkpointed. An export builds it again."""


def describe_exports(setup: Setup) -> tuple[dict[str, str], dict[str, Array]]:
    """Return the checkpoint's attributes and arrays. They stay the same throughout a run."""
    model = setup.model
    adapter, arrays = describe_adapter(model)
    state = model.module.state_dict(keep_vars=True)
    drawn_tensors = {
        id(one) for name, one in model.module.named_parameters() if name in model.random_frozen - model.changing
    }
    drawn = {key: tensor for key, tensor in state.items() if id(tensor) in drawn_tensors}
    if sum(tensor.nbytes for tensor in drawn.values()) <= _MOST_DRAWN_BYTES:
        arrays |= {f"drawn/{key}": tensor.detach().cpu().numpy() for key, tensor in drawn.items()}
    facts = {
        "drawn": list(drawn),
        "unsaved": sorted(model.unsaved),
        "drawn_unsaved": sorted(model.random_unsaved),
        "algorithm_traits": recorded_traits(setup.experiment.algorithm),
        **setup.runner.export_facts(),
    }
    facts["personal_state"] = facts["personal_state"] or _personal_state(setup)
    return {"adapter": json.dumps(adapter), "exports": json.dumps(facts)}, arrays


def _personal_state(setup: Setup) -> str | None:
    """The client state that a user's `personalize` returns as it is, as Ditto's does."""
    algorithm = setup.runner.algorithm
    if not setup.runner.is_users or not algorithm.personal:
        return None
    with seeded_globally(0):
        start = torch.rand_like(setup.initial.parameters[None])
        for name in algorithm.client_state:
            kept = torch.rand_like(start)
            if _gives(algorithm, _Holder(start, name, kept), kept) and _gives(algorithm, _Holder(start), start):
                return name
    return None


class _Holder:
    """As much of a block as it takes to look one state up. Any other use of it raises."""

    def __init__(self, start: Tensor, name: str | None = None, kept: Tensor | None = None) -> None:
        self.start = start.clone()
        self._name = name
        self._kept = kept

    def state(self, name: str, default: Tensor | None = None) -> Tensor:
        if self._kept is None:
            return torch.zeros_like(self.start) if default is None else default.clone()
        if name != self._name:
            raise KeyError(name)
        return self._kept.clone()


def _gives(algorithm: Any, holder: _Holder, expected: Tensor) -> bool:
    try:
        return torch.equal(algorithm.personalize(holder), expected)
    except Exception:
        return False
