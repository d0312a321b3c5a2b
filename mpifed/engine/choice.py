"""Choosing the engine by a rule, never by timing: the choice changes the last bits."""

from collections.abc import Sequence

from mpifed.engine.base import Engine
from mpifed.engine.convolution import Convolution
from mpifed.engine.recognition import recognize
from mpifed.engine.single import SingleEngine
from mpifed.engine.stacked import STACKED_LOSSES, Chain, StackedEngine
from mpifed.engine.tracing import NotStackable
from mpifed.errors import BadInput
from mpifed.models.model import Model

_MOST_CONVOLVED_VALUES = 150_000
"""Values held for a sample. Past this, torch's own convolutions are as fast."""


def choose_engine(wanted: str, model: Model, input_shape: Sequence[int]) -> tuple[Engine, str]:
    """The engine, and the reason for it."""
    if wanted == "single":
        return SingleEngine(model), "run.engine asks for it"
    try:
        if model.loss not in STACKED_LOSSES:
            raise NotStackable("its loss is your own")
        chain = recognize(model, input_shape)
    except NotStackable as obstacle:
        reason = f"the model cannot be stacked, because {obstacle}"
        if wanted == "stacked":
            raise BadInput(f"run.engine is stacked, but {reason}. Set run.engine = auto.") from None
        return SingleEngine(model), reason
    if wanted == "auto" and _has_large_convolutions(chain):
        return SingleEngine(model), "convolutions this large gain nothing from stacking"
    return StackedEngine(chain, STACKED_LOSSES[model.loss], model.size, model.device), "every layer has a stacked form"


def _has_large_convolutions(chain: Chain) -> bool:
    return chain.activations > _MOST_CONVOLVED_VALUES and any(isinstance(layer, Convolution) for layer in chain.layers)
