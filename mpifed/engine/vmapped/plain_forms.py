"""Plain operations in place of the special kernels that `vmap` cannot share, or that a GPU may lack."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten: Any = torch.ops.aten
_RECURRENCES = {
    torch.lstm: aten.lstm.input,
    torch.gru: aten.gru.input,
    torch.rnn_tanh: aten.rnn_tanh.input,
    torch.rnn_relu: aten.rnn_relu.input,
}


@contextmanager
def plain_attention() -> Iterator[None]:
    """Have attention multiply, take a softmax and drop out in separate steps."""
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)


@contextmanager
def plain_recurrence() -> Iterator[None]:
    """Have recurrent layers loop over the positions. Otherwise cuDNN and oneDNN would ask for the weights' memory."""
    libraries: list[Any] = [torch.backends.cudnn, torch.backends.mkldnn]
    were_enabled = [library.enabled for library in libraries]
    for library in libraries:
        library.enabled = False
    try:
        with _Unrolling():
            yield
    finally:
        for library, was_enabled in zip(libraries, were_enabled, strict=True):
            library.enabled = was_enabled


class PlainOuterProducts(TorchDispatchMode):
    """Multiplies elementwise where the inner size is 1, as for one sample. CUDA's `bmm` would need a C compiler."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation is aten.bmm.default and args[0].shape[-1] == 1:
            columns, rows = args
            return (columns * rows).contiguous()
        return operation(*args, **(kwargs or {}))


class _Unrolling(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _RECURRENCES:
            from torch._decomp import decomposition_table  # It is slow to import.

            function = decomposition_table[_RECURRENCES[function]]
        return function(*args, **(kwargs or {}))
