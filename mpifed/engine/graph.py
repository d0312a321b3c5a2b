"""A network as a graph: a list of calls, in the order in which the module makes them.

Values are numbered. Value 0 is the network's input, call i gives value i + 1, and the last value is the output.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mpifed.models.layout import Slot


class Unrecognized(Exception):
    """The message finishes the sentence "The model is no graph of known layers, because ..."."""


class FrozenSlot(Slot):
    """Where a frozen parameter lies among the model's constants."""


class BufferSlot(Slot):
    """Where a buffer lies in its vector: among the floats, or among the integers."""


@dataclass(frozen=True)
class LayerCall:
    """One call of a torch function. Among its arguments, a tensor of the module is its `Slot`."""

    name: str
    inputs: tuple[int, ...]
    """The values that it reads."""
    args: tuple[Any, ...]
    """The positional arguments after those."""
    options: Mapping[str, Any]
    """The keyword arguments."""
    input_shape: tuple[int, ...]
    """The shape of one sample of its first input."""
    output_shape: tuple[int, ...]


def is_trained(value: object) -> bool:
    """Return whether an argument is a trainable parameter."""
    return type(value) is Slot


def parameters_of(calls: Sequence[LayerCall]) -> list[Slot]:
    """Return the slot of each trainable parameter that the calls use, once for each use."""
    return [value for call in calls for value in call.options.values() if is_trained(value)]


def shares_parameters(calls: Sequence[LayerCall]) -> bool:
    """Return whether some trainable parameter is used twice."""
    slots = parameters_of(calls)
    return len(set(slots)) < len(slots)


def readers(calls: Sequence[LayerCall]) -> Counter[int]:
    """Return how many times each value is read."""
    return Counter(value for call in calls for value in call.inputs)


def bypassing(calls: Sequence[LayerCall], is_bypassed: Callable[[LayerCall], bool]) -> list[LayerCall]:
    """Return the graph without some of its calls. What read the result of one reads its input instead."""
    kept: list[LayerCall] = []
    new_numbers = [0]
    for call in calls:
        inputs = tuple(new_numbers[value] for value in call.inputs)
        if is_bypassed(call):
            new_numbers.append(inputs[0])
        else:
            kept.append(replace(call, inputs=inputs))
            new_numbers.append(len(kept))
    return kept
