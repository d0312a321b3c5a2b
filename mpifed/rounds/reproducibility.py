"""The libraries' global settings. A run sets its own, whatever its caller had, and gives them back afterwards."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import torch

from mpifed.experiment.schema import Experiment, objects_of
from mpifed.parallel.devices import backend, choose_device, visible_accelerators
from mpifed.parallel.thread_counts import on_threads
from mpifed.parallel.world import World
from mpifed.randomness import seeded_globally
from mpifed.user_code.references import lending

_TORCHS_REFUSALS = ("does not have a deterministic implementation", "Deterministic behavior was enabled")
_BACKENDS: Any = torch.backends
_OPERATIONS = {
    "cuda.matmul": _BACKENDS.cuda.matmul,
    "cudnn.conv": _BACKENDS.cudnn.conv,
    "cudnn.rnn": _BACKENDS.cudnn.rnn,
    "mkldnn.matmul": _BACKENDS.mkldnn.matmul,
    "mkldnn.conv": _BACKENDS.mkldnn.conv,
    "mkldnn.rnn": _BACKENDS.mkldnn.rnn,
}
"""The operations for which torch has a float32 precision of their own."""
_LIBRARIES_BY_DEVICE = {"cuda": ("cuda", "cudnn"), "xpu": ("mkldnn",)}


@contextlib.contextmanager
def reproducibly(experiment: Experiment, world: World, strict: bool = False) -> Iterator[None]:
    """Set all that could change a run's bits: threads, kernels, precision and seeds. All ranks enter this together.

    If `strict`, an operation that has no deterministic kernel on the GPU raises. Only then does attention take its
    deterministic backward pass.
    """
    with world.together():
        device = choose_device(experiment.run.device, world.local_rank, *visible_accelerators())
    tf32_device = device.type if experiment.run.precision == "tf32" else ""

    with contextlib.ExitStack() as stack:
        stack.enter_context(on_threads(experiment.run.threads))
        _set_until_exit(stack, _BACKENDS.cudnn, deterministic=True, benchmark=False)
        if device.type != "cpu":
            _select_device(stack, device)
            _require_deterministic_kernels(stack, strict)
        stack.enter_context(_precision(tf32_device))
        stack.enter_context(torch.inference_mode(False))
        for device_type in {"cpu", device.type}:
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        stack.enter_context(lending(objects_of(experiment)))
        stack.enter_context(seeded_globally(experiment.seed))
        yield


def lacks_deterministic_kernel(error: Exception) -> bool:
    """Return whether torch has refused an operation because `reproducibly` was strict."""
    return any(words in str(error) for words in _TORCHS_REFUSALS)


def float32_precision() -> dict[str, str]:
    """Return the precision in which torch now runs each operation on float32."""
    return {name: operation.fp32_precision for name, operation in _OPERATIONS.items()}


def _select_device(stack: contextlib.ExitStack, device: torch.device) -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # without it, cuBLAS is not deterministic
    gpu = backend(device)
    # Selecting a device makes a context on it, so the caller's is selected again only if the caller has used it.
    if gpu.is_initialized() and gpu.memory_reserved(gpu.current_device()):
        stack.callback(gpu.set_device, gpu.current_device())
    gpu.set_device(device)


def _require_deterministic_kernels(stack: contextlib.ExitStack, strict: bool) -> None:
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    stack.callback(torch.use_deterministic_algorithms, was_on, warn_only=only_warned)
    torch.use_deterministic_algorithms(True, warn_only=not strict)
    _set_until_exit(stack, torch.utils.deterministic, fill_uninitialized_memory=False)


def _set_until_exit(stack: contextlib.ExitStack, owner: object, **attributes: bool) -> None:
    for name, value in attributes.items():
        stack.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


@contextlib.contextmanager
def _precision(tf32_device: str) -> Iterator[None]:
    """Run float32 in full precision, except on that type of device.

    torch has two older switches besides each operation's own, and raises when they are read while they disagree.
    """
    precisions_before = float32_precision()
    _set_precisions(dict.fromkeys(_OPERATIONS, "ieee"))
    matmul_before = torch.get_float32_matmul_precision()
    cudnn_tf32_before = True
    with contextlib.suppress(RuntimeError):
        cudnn_tf32_before = _BACKENDS.cudnn.allow_tf32

    torch.set_float32_matmul_precision("highest")
    _BACKENDS.cuda.matmul.allow_tf32 = tf32_device == "cuda"
    _BACKENDS.cudnn.allow_tf32 = tf32_device == "cuda"
    libraries = _LIBRARIES_BY_DEVICE.get(tf32_device, ())
    _set_precisions({name: "tf32" if name.startswith(libraries) else "ieee" for name in _OPERATIONS})
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul_before)
        _BACKENDS.cudnn.allow_tf32 = cudnn_tf32_before
        _set_precisions(precisions_before)


def _set_precisions(precisions: dict[str, str]) -> None:
    for name, operation in _OPERATIONS.items():
        operation.fp32_precision = precisions[name]
