"""torch's global settings, which a run sets for itself whatever its caller had, and gives back afterwards."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import torch

from mpifed.experiment.schema import Experiment, objects_of
from mpifed.parallel.devices import backend, choose_device, visible_accelerators
from mpifed.parallel.world import World
from mpifed.randomness import seeded_globally
from mpifed.user_code.references import lending

_TORCHS_REFUSALS = ("does not have a deterministic implementation", "Deterministic behavior was enabled")
_BACKENDS: Any = torch.backends
_OPERATIONS = {
    "cuda.matmul": _BACKENDS.cuda.matmul,
    **{f"cudnn.{name}": getattr(_BACKENDS.cudnn, name) for name in ("conv", "rnn")},
    **{f"mkldnn.{name}": getattr(_BACKENDS.mkldnn, name) for name in ("matmul", "conv", "rnn")},
}


def float32_precision() -> dict[str, str]:
    return {name: operation.fp32_precision for name, operation in _OPERATIONS.items()}


@contextlib.contextmanager
def reproducibly(experiment: Experiment, world: World, strict: bool = False) -> Iterator[None]:
    """On all ranks together. If `strict`, an operation that has no deterministic kernel on the GPU raises.

    Only then does attention take its deterministic backward pass.
    """
    with world.together():
        device = choose_device(experiment.run.device, world.local_rank, *visible_accelerators())
    with contextlib.ExitStack() as stack:
        stack.enter_context(on_threads(experiment.run.threads))
        _set_for_now(stack, _BACKENDS.cudnn, deterministic=True, benchmark=False)
        if device.type != "cpu":
            _take_over(device, stack, strict)
        stack.enter_context(_precision(device.type if experiment.run.precision == "tf32" else ""))
        stack.enter_context(torch.inference_mode(False))
        for kind in filter(torch.is_autocast_enabled, {"cpu", device.type}):
            stack.enter_context(torch.autocast(kind, enabled=False))
        stack.enter_context(lending(objects_of(experiment)))
        stack.enter_context(seeded_globally(experiment.seed))
        yield


def lacks_deterministic_kernel(error: Exception) -> bool:
    return any(words in str(error) for words in _TORCHS_REFUSALS)


@contextlib.contextmanager
def on_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _take_over(device: torch.device, stack: contextlib.ExitStack, strict: bool) -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # without it, cuBLAS is not deterministic
    own = backend(device)
    # Setting a device makes a context on it, so the caller's is set again only if the caller has used it.
    if own.is_initialized() and own.memory_reserved(own.current_device()):
        stack.callback(own.set_device, own.current_device())
    own.set_device(device)
    was_on, only_warned = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    stack.callback(torch.use_deterministic_algorithms, was_on, warn_only=only_warned)
    torch.use_deterministic_algorithms(True, warn_only=not strict)
    _set_for_now(stack, torch.utils.deterministic, fill_uninitialized_memory=False)


def _set_for_now(stack: contextlib.ExitStack, owner: object, **values: bool) -> None:
    for name, value in values.items():
        stack.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


@contextlib.contextmanager
def _precision(with_tf32: str) -> Iterator[None]:
    """Full, but on that kind of device. torch's two older switches must agree with the operations' own."""
    before, cudnn_tf32 = float32_precision(), True
    _set_precision(dict.fromkeys(_OPERATIONS, "ieee"))
    matmul = torch.get_float32_matmul_precision()
    with contextlib.suppress(RuntimeError):
        cudnn_tf32 = _BACKENDS.cudnn.allow_tf32
    torch.set_float32_matmul_precision("highest")
    _BACKENDS.cuda.matmul.allow_tf32 = _BACKENDS.cudnn.allow_tf32 = with_tf32 == "cuda"
    libraries = {"cuda": ("cuda", "cudnn"), "xpu": ("mkldnn",)}.get(with_tf32, ())
    _set_precision({name: "tf32" if name.startswith(libraries) else "ieee" for name in _OPERATIONS})
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        _BACKENDS.cudnn.allow_tf32 = cudnn_tf32
        _set_precision(before)


def _set_precision(precisions: dict[str, str]) -> None:
    for name, operation in _OPERATIONS.items():
        operation.fp32_precision = precisions[name]
