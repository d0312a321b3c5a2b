"""How a module is called on a batch, and which part of its result are the outputs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mpifed.errors import BadInput

InputField = tuple[str, Sequence[int], str]
"""One of a sample's inputs: its name, its shape and its NumPy kind. Inputs without names are called "0", "1", ..."""

_DTYPE_OF_KIND = {"i": torch.int64, "b": torch.bool}


@dataclass(frozen=True)
class Caller:
    """Splits a stored batch into the module's arguments, calls it, and finds the outputs in its result."""

    fields: Sequence[InputField] = ()
    """The inputs that lie side by side in each stored sample. With none, the batch is the only argument."""
    dtype: torch.dtype = torch.float32
    """The type of the fields that are neither whole numbers nor truth values."""

    def input_shape(self, stored_shape: tuple[int, ...]) -> Any:
        """Return a sample's shape as a factory gets it: one shape, or a tuple or a dict with one for each input."""
        if not self.fields:
            return stored_shape
        shapes = {name: tuple(shape) for name, shape, _ in self.fields}
        return tuple(shapes.values()) if "0" in shapes else shapes

    def __call__(self, module: Callable[..., Any], batch: Tensor) -> Tensor:
        if not self.fields:
            return _outputs_in(module(batch))
        inputs = self._split(batch)
        result = module(*inputs.values()) if "0" in inputs else module(**inputs)
        return _outputs_in(result)

    def _split(self, batch: Tensor) -> dict[str, Tensor]:
        widths = [math.prod(shape) for _, shape, _ in self.fields]
        inputs = {}
        for (name, shape, kind), columns in zip(self.fields, batch.split(widths, 1), strict=True):
            dtype = _DTYPE_OF_KIND.get(kind, self.dtype)
            inputs[name] = columns.reshape(len(batch), *shape).to(dtype).contiguous()
        return inputs


def _outputs_in(result: Any) -> Tensor:
    """Return a module's result if it is a tensor, and else its logits or its first item."""
    outputs = result.get("logits") if isinstance(result, Mapping) else getattr(result, "logits", result)
    if isinstance(outputs, tuple | list) and outputs:
        outputs = outputs[0]
    if not isinstance(outputs, Tensor):
        raise BadInput(
            f"The model returns a {type(result).__name__}. Return one tensor with a row a sample, a tuple that starts "
            "with one, or something with logits."
        )
    return outputs
