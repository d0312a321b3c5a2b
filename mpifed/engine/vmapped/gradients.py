"""Where `vmap` gives the right values, and autograd below it would still give another gradient than to one client."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_REQUIRES_GRAD: Any = vars(torch._C.TensorBase)["requires_grad"].__get__


class GradientsAsAlone(TorchFunctionMode):
    """Within this, a module under `vmap` gets the gradient that it would get alone, or else torch raises an error."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function == _REQUIRES_GRAD:
            # vmap's wrapper always says no, and a module would then skip its hooks.
            return torch.func.debug_unwrap(args[0]).requires_grad
        if function is torch.embedding:
            return _embedding(*args, **kwargs)
        result = function(*args, **kwargs)
        if function is functional.embedding and kwargs["padding_idx"] is not None:
            tokens, table = args
            return _without_gradient_at(tokens == kwargs["padding_idx"] % len(table), result)
        return result


def _embedding(weight: Tensor, indices: Tensor, padding_idx: int = -1, *args: Any, **kwargs: Any) -> Tensor:
    return _without_gradient_at(indices == padding_idx, torch.embedding(weight, indices, padding_idx, *args, **kwargs))


def _without_gradient_at(is_padding: Tensor, vectors: Tensor) -> Tensor:
    """`vmap` joins the clients' tables into one, in which only the first client's padding would stay untrained."""
    return torch.where(is_padding[..., None], vectors.detach(), vectors)
