"""How a module is called on a batch, and which part of its result are the outputs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mpifed.errors import BadInput


@dataclass(frozen=True)
class Calling:
    fields: Sequence[tuple[str, Sequence[int], str]] = ()
    """As `Corpus` has them. Those that are named by their places are passed as arguments."""
    dtype: torch.dtype = torch.float32

    def input_shape(self, stored: tuple[int, ...]) -> Any:
        """In the form of a sample."""
        shapes = {name: tuple(shape) for name, shape, _ in self.fields}
        return (tuple(shapes.values()) if "0" in shapes else shapes) or stored

    def __call__(self, module: Callable[..., Any], x: Tensor) -> Tensor:
        if not self.fields:
            return _outputs(module(x))
        parts, kinds = (
            x.split([math.prod(shape) for _, shape, _ in self.fields], 1),
            {"i": torch.int64, "b": torch.bool},
        )
        inputs = {
            name: part.reshape(len(x), *shape).to(kinds.get(kind, self.dtype)).contiguous()
            for part, (name, shape, kind) in zip(parts, self.fields, strict=True)
        }
        return _outputs(module(*inputs.values()) if "0" in inputs else module(**inputs))


def _outputs(result: Any) -> Tensor:
    found = result.get("logits") if isinstance(result, Mapping) else getattr(result, "logits", result)
    found = found[0] if isinstance(found, tuple | list) and found else found
    if not isinstance(found, Tensor):
        raise BadInput(
            f"The model returns a {type(result).__name__}. Return one tensor with a row a sample, a tuple that starts "
            "with one, or something with logits."
        )
    return found
