"""Choosing the engine by a rule, never by timing: the choice changes the last bits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from mpifed.engine.base import Engine
from mpifed.engine.convolution import Convolution
from mpifed.engine.feed import Feed
from mpifed.engine.recognition import recognize
from mpifed.engine.single import SingleEngine
from mpifed.engine.stacked import STACKED_LOSSES, Chain, StackedEngine
from mpifed.engine.tracing import NotStackable
from mpifed.errors import BadInput
from mpifed.models.model import Model

_MOST_CONVOLVED_VALUES = 150_000
"""Values held for a sample. Past this, torch's own convolutions are as fast."""


@dataclass(frozen=True)
class EngineChoice:
    name: str
    reason: str
    start: Callable[[Feed], Engine]


def choose_engine(wanted: str, model: Model, input_shape: Sequence[int]) -> EngineChoice:
    single = partial(SingleEngine, model)
    if wanted == "single":
        return EngineChoice("single", "run.engine asks for it", single)
    try:
        if model.task.loss not in STACKED_LOSSES:
            raise NotStackable("its loss is your own")
        chain = recognize(model, input_shape)
    except NotStackable as obstacle:
        reason = f"the model cannot be stacked, because {obstacle}"
        if wanted == "stacked":
            raise BadInput(f"run.engine is stacked, but {reason}. Set run.engine = auto.") from None
        return EngineChoice("single", reason, single)
    if wanted == "auto" and _has_large_convolutions(chain):
        return EngineChoice("single", "convolutions this large gain nothing from stacking", single)
    return EngineChoice("stacked", "every layer has a stacked form", partial(StackedEngine, chain, model))


def _has_large_convolutions(chain: Chain) -> bool:
    return chain.activations > _MOST_CONVOLVED_VALUES and any(isinstance(layer, Convolution) for layer in chain.layers)
