"""Which of a module's tensors stay on the clients."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import chain

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from mpifed.errors import BadInput, abridged


def matching(module: nn.Module, patterns: Sequence[str], subject: str) -> frozenset[str]:
    """Return the names of the parameters and buffers that match a pattern. `subject` names the patterns in a message.

    A tied tensor may match by any of its names, and is returned by its first.
    """
    by_any_name = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    matched_ids: set[int] = set()
    for pattern in patterns:
        ids = {id(tensor) for name, tensor in by_any_name if fnmatchcase(name, pattern)}
        if pattern == "batch_norm":
            ids |= _batch_norm_ids(module)
        if not ids:
            last_names_first = [name for name, _ in reversed(by_any_name)]
            raise BadInput(
                f"{subject} has {pattern!r}, which matches no tensor. With * for any text, match some of "
                f"{abridged(last_names_first, 12)}."
            )
        matched_ids |= ids
    by_first_name = chain(module.named_parameters(), module.named_buffers())
    return frozenset(name for name, tensor in by_first_name if id(tensor) in matched_ids)


def last_layer(module: nn.Module) -> frozenset[str]:
    """Return the names of the trainable parameters of the last layer that has any."""
    trainable = [name for name, parameter in module.named_parameters() if parameter.requires_grad]
    layer = _layer_of(trainable[-1])
    return frozenset(name for name in trainable if _layer_of(name) == layer)


def _batch_norm_ids(module: nn.Module) -> set[int]:
    layers = [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]
    return {id(tensor) for layer in layers for tensor in chain(layer.parameters(), layer.buffers())}


def _layer_of(name: str) -> str:
    return name.rpartition(".")[0]
