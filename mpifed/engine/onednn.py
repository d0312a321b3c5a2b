"""Large matrix products by oneDNN, on the CPUs where it is about twice as fast as torch's own choice.

torch multiplies by MKL, which uses AVX-512 only on Intel's CPUs. oneDNN comes with torch too, and uses it on any.
The kernels of `mm` and `addmm` are replaced below autograd, so every layer and its backward pass gain alike.
The choice follows from the CPU and the job's shapes, so a product has the same bits on every rank and in every launch.
"""

import warnings
from contextlib import ExitStack
from functools import cache
from typing import Any, Self

import torch
from llvmlite import binding
from torch import Tensor, nn

_SHORTEST_SIDE = 16
"""A thinner product, such as an adapter's, is bound by memory."""
_FEWEST_MULTIPLICATIONS = 2**22
"""A smaller product does not repay the cost of calling oneDNN."""
_FEWEST_WEIGHTS = 2**15
"""A module whose matrices are all smaller is left alone, since even a declined product takes a few microseconds."""

_TORCHS_MM: Any = torch.library.get_kernel("aten::mm", "CPU")
_TORCHS_ADDMM: Any = torch.library.get_kernel("aten::addmm", "CPU")


@cache
def is_faster_here() -> bool:
    """Return whether this is one of AMD's CPUs with AVX-512, under a torch that multiplies by MKL."""
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return bool(has_both and has_avx512 and binding.get_host_cpu_features().get("sse4a"))  # Only AMD has SSE4a.


def has_large_matrices(module: nn.Module) -> bool:
    """Return whether the module may have products that oneDNN takes."""
    return any(
        weight.is_cpu and weight.dtype == torch.float32 and weight.dim() == 2 and weight.numel() >= _FEWEST_WEIGHTS
        for weight in module.parameters()
    )


class LargeProducts:
    """A context in which oneDNN computes the large products of float32 matrices on the CPU."""

    def __init__(self, is_wanted: bool = True) -> None:
        self._is_wanted = is_wanted
        self._has_taken_one = False
        self._replacements = ExitStack()

    def __enter__(self) -> Self:
        if self._is_wanted:
            library = self._replacements.enter_context(torch.library._scoped_library("aten", "IMPL"))
            with warnings.catch_warnings(action="ignore"):  # torch warns that its kernels are replaced.
                library.impl("mm", self._mm, "CPU", with_keyset=True)
                library.impl("addmm", self._addmm, "CPU", with_keyset=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._replacements.close()

    def end_if_idle(self) -> None:
        """Leave all further products to torch, if none has been large. Even declining them slows a small step."""
        if not self._has_taken_one:
            self._replacements.close()

    def _mm(self, keys: Any, left: Tensor, right: Tensor) -> Any:
        """Return left @ right."""
        if _is_large(left, right):
            return self._take(left, right, bias=None)
        return _TORCHS_MM.call_boxed(keys, left, right)

    def _addmm(self, keys: Any, bias: Tensor, left: Tensor, right: Tensor, beta: Any = 1, alpha: Any = 1) -> Any:
        """Return beta bias + alpha left @ right."""
        is_plain = beta == alpha == 1 and bias.shape == right.shape[1:] and bias.dtype == right.dtype
        if is_plain and _is_large(left, right):
            return self._take(left, right, bias.contiguous())
        return _TORCHS_ADDMM.call_boxed(keys, bias, left, right, beta=beta, alpha=alpha)

    def _take(self, left: Tensor, right: Tensor, bias: Tensor | None) -> Any:
        self._has_taken_one = True
        return _product(left, right, bias)


def _is_large(left: Tensor, right: Tensor) -> bool:
    """Return whether oneDNN wins. Operands that do not fit together are left to torch, which says what is wrong."""
    if not (left.dim() == right.dim() == 2 and left.dtype == right.dtype == torch.float32):
        return False
    rows, inner = left.shape
    right_rows, columns = right.shape
    if inner != right_rows or rows * inner * columns < _FEWEST_MULTIPLICATIONS:
        return False
    return min(rows, inner, columns) >= _SHORTEST_SIDE


def _product(left: Tensor, right: Tensor, bias: Tensor | None) -> Any:
    if not (right.is_contiguous() or right.t().is_contiguous()):
        right = right.contiguous()  # oneDNN has fast kernels only for a dense matrix.
    return torch.ops.mkldnn._linear_pointwise.default(left, right.t(), bias, "none", [], "")
