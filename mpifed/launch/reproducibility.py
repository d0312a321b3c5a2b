"""torch's global settings, which a run sets for itself whatever its caller had, and gives back afterwards."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from mpifed.experiment.schema import Experiment
from mpifed.randomness import seeded_globally

_BACKENDS: Any = torch.backends
_OPERATIONS = {
    "cuda.matmul": _BACKENDS.cuda.matmul,
    **{f"cudnn.{name}": getattr(_BACKENDS.cudnn, name) for name in ("conv", "rnn")},
    **{f"mkldnn.{name}": getattr(_BACKENDS.mkldnn, name) for name in ("matmul", "conv", "rnn")},
}


def float32_precision() -> dict[str, str]:
    return {name: operation.fp32_precision for name, operation in _OPERATIONS.items()}


@contextlib.contextmanager
def reproducibly(experiment: Experiment) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(experiment.run.threads)
        for name, value in (("deterministic", True), ("benchmark", False)):
            stack.callback(setattr, _BACKENDS.cudnn, name, getattr(_BACKENDS.cudnn, name))
            setattr(_BACKENDS.cudnn, name, value)
        stack.enter_context(_full_precision())
        stack.enter_context(torch.inference_mode(False))
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        stack.enter_context(seeded_globally(experiment.seed))
        yield


@contextlib.contextmanager
def _full_precision() -> Iterator[None]:
    """torch also keeps two older switches, and refuses to read them while they disagree with the operations'."""
    before, cudnn_tf32 = float32_precision(), True
    _set_precision(full := dict.fromkeys(_OPERATIONS, "ieee"))
    matmul = torch.get_float32_matmul_precision()
    with contextlib.suppress(RuntimeError):
        cudnn_tf32 = _BACKENDS.cudnn.allow_tf32
    torch.set_float32_matmul_precision("highest")
    _BACKENDS.cudnn.allow_tf32 = False
    _set_precision(full)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        _BACKENDS.cudnn.allow_tf32 = cudnn_tf32
        _set_precision(before)


def _set_precision(precisions: dict[str, str]) -> None:
    for name, operation in _OPERATIONS.items():
        operation.fp32_precision = precisions[name]
