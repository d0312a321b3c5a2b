"""Comparing an engine with the single one, on a gradient and an evaluation of three clients."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from mpifed.engine.alignment import block_copy
from mpifed.engine.base import Batch, Engine, StepLosses
from mpifed.engine.loader import BatchLoader
from mpifed.engine.single import SingleEngine
from mpifed.engine.vmapped.plain_forms import plain_attention
from mpifed.models.model import Buffers, Model, Weights
from mpifed.ragged import Array

aten: Any = torch.ops.aten
_Results = dict[str, Tensor]
"""One client's, on the host, by what a message calls them."""

_MOST_SAMPLES = 8
_SPREAD = 0.01
"""How far the clients' parameters are drawn from the model's, so that mixing up two clients shows."""
_TOLERANCES = {torch.float32: 0.02, torch.float64: 1e-6}
"""Of a relative error. That of float32 allows for TF32, and for a ReLU that rounding tips over."""


def disagreement(engine: Engine, model: Model, start: Weights, loader: BatchLoader) -> str | None:
    """Return what the engine computes differently from the single one, or None if they agree to rounding."""
    batch = loader.trial_batch(_counts(model))
    clients = len(batch.counts)
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(clients, model.layout.size, generator=generator, dtype=model.dtype, device="cpu")
    y = (start.parameters.cpu() + _SPREAD * noise).to(model.device)
    single = SingleEngine(model, loader)

    with plain_attention(), _DroppingNothing():  # type: ignore[no-untyped-call]
        together = _results(engine, y, start.buffers, batch)
        for row, found in enumerate(together):
            (expected,) = _results(single, y[row, None], start.buffers, batch.of_client(row))
            for name in expected:
                if _differ(found[name], expected[name]):
                    return name
    return None


def _counts(model: Model) -> Array:
    """Return two clients' equal numbers of samples, and a third's smaller one. BatchNorm rounds badly with few."""
    size = min(model.batch_sizes.training[-1], _MOST_SAMPLES)
    return np.array([size, max(size - 1, 1), size])


def _results(engine: Engine, y: Tensor, start: Buffers, batch: Batch) -> list[_Results]:
    buffers = start.repeated(len(y))
    losses = y.new_zeros(len(y))
    outputs = engine.predict(block_copy(y), buffers, replace(batch, keys=None))
    gradients = engine.gradient(block_copy(y), buffers, replace(batch, losses=StepLosses(losses)))
    by_client = {
        "outputs": outputs.cpu().split(batch.counts.tolist()),
        "losses": losses.cpu(),
        "gradients": gradients.cpu(),
        "buffers": (buffers.floats - start.floats).cpu(),
        "counters": buffers.integers.cpu(),
    }
    return [{name: values[row] for name, values in by_client.items()} for row in range(len(y))]


def _differ(found: Tensor, expected: Tensor) -> bool:
    if found.shape != expected.shape or not expected.is_floating_point():
        return not found.equal(expected)
    is_finite = expected.isfinite()
    error = (found - expected)[is_finite].norm()
    return not error <= _TOLERANCES[expected.dtype] * expected[is_finite].norm()


class _DroppingNothing(TorchDispatchMode):
    """Makes every dropout mask all ones, since on a GPU each engine draws its own."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        if operation in (aten.bernoulli.p, aten.bernoulli_.float):
            return result.fill_(1)
        if operation is aten.native_dropout.default:
            values, p, is_training = args
            _, mask = result
            return result if is_training is False else (values / (1 - p), mask.fill_(True))
        return result
