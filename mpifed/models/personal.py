"""Which of a module's tensors stay on the clients."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import chain

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from mpifed.errors import BadInput, abridged


def matching(module: nn.Module, patterns: Sequence[str], subject: str) -> frozenset[str]:
    """Parameters and buffers, each by its first name. Any name of a tied one may match."""
    every = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    norms = [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]
    found: set[int] = set()
    for pattern in patterns:
        matched = {id(tensor) for name, tensor in every if fnmatchcase(name, pattern)}
        if pattern == "batch_norm":
            matched |= {id(tensor) for layer in norms for tensor in chain(layer.parameters(), layer.buffers())}
        if not matched:
            raise BadInput(
                f"{subject} has {pattern!r}, which matches no tensor. With * for any text, match some of "
                f"{abridged(reversed([name for name, _ in every]), 12)}."
            )
        found |= matched
    return frozenset(name for name, it in chain(module.named_parameters(), module.named_buffers()) if id(it) in found)


def last_layer(module: nn.Module) -> frozenset[str]:
    names = [name for name, parameter in module.named_parameters() if parameter.requires_grad]
    return frozenset(name for name in names if name.rpartition(".")[0] == names[-1].rpartition(".")[0])
