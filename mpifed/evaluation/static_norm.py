"""`model.static_norm`: BatchNorm's statistics are measured for an evaluation, and training never sees them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from mpifed.errors import fitting_in_memory
from mpifed.evaluation.chunks import Chunks
from mpifed.models.batch_norm import static_layers
from mpifed.models.model import Model, Weights
from mpifed.parallel.exact_sum import ExactSum
from mpifed.randomness import seeded_globally
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


def with_statistics(worker: Worker, state: State) -> State:
    """Return the state with its statistics measured, if they are static and are not yet. All ranks call this."""
    model = worker.setup.model
    if not model.static or state.weights.buffers.integers[_flags(model, of_floats=False)].any():
        return state
    return replace(state, models=(measured(worker, model, state.weights),))


def without_statistics(setup: Setup, state: State) -> State:
    """Return the state with any static statistics as they were at the start. So no result depends on evaluations."""
    model = setup.model
    if not model.static:
        return state
    now = state.weights.buffers
    first = setup.initial.buffers
    buffers = now._replace(
        floats=torch.where(_flags(model, of_floats=True), first.floats, now.floats),
        integers=torch.where(_flags(model, of_floats=False), first.integers, now.integers),
    )
    return replace(state, models=(Weights(state.weights.parameters, buffers),))


@torch.no_grad()
def measured(worker: Worker, model: Model, weights: Weights) -> Weights:
    """Return the weights with the plain mean of the statistics of all clients' batches. All ranks call this together.

    A client's samples come in their order, as evaluation has them, in batches of `local.batch_size`.
    """
    setup = worker.setup
    batches = Chunks(worker, setup.federation.train, size=setup.experiment.local.batch_size)
    tallies = [_LayerTally(layer, batches.count, model.device) for layer in static_layers(model.module)]
    model.bind(weights.parameters.clone())
    model.load_buffers(weights.buffers)

    with worker.world.together(worker.listen), seeded_globally(0), _measuring(tallies):
        for number in batches.mine():
            size = batches.sizes[[number]]
            batch = worker.loader.evaluation_batch(batches.rows, batches.starts[[number]], size, int(size[0]))
            with model.keeping_attributes(), fitting_in_memory("Evaluation", "Lower local.batch_size."):
                model.outputs(batch.inputs[0], training=False)
    ExactSum.reduce([tally.total for tally in tallies], worker.reducer, beside=[tally.counts for tally in tallies])

    model.load_buffers(weights.buffers)  # a module may count its calls in evaluation too
    for tally in tallies:
        tally.write()
    return Weights(weights.parameters, model.read_buffers())


class _LayerTally:
    """The sum of one layer's means and variances over the batches. It is that layer's forward pre-hook."""

    def __init__(self, layer: _BatchNorm, batches: int, device: torch.device) -> None:
        self.layer = layer
        self.total = ExactSum(2 * layer.num_features, batches, device)
        self.counts = torch.zeros(2, dtype=torch.int64)
        """Of the batches, and of those whose statistics are not finite."""

    def __call__(self, _: object, inputs: tuple[Tensor, ...]) -> None:
        x = inputs[0].double()
        if x.numel() > x.shape[1]:  # one value has no variance
            mean, variance = statistics = x.new_zeros(2, x.shape[1])
            functional.batch_norm(x, mean, variance, training=True, momentum=1.0)  # it is quicker than var_mean
            norms = self.total.add(statistics.view(1, -1), np.ones(1))
            self.counts += torch.tensor([1, int(np.isinf(norms[0]))])

    def write(self) -> None:
        """Give the layer its statistics. If some were not finite, so are the outputs, and the run has diverged."""
        batches, unusable = self.counts.tolist()
        layer = self.layer
        if batches and layer.running_mean is not None and layer.running_var is not None:
            mean, variance = (self.total.value() * (np.nan if unusable else 1 / batches)).chunk(2)
            layer.running_mean.copy_(mean)
            layer.running_var.copy_(variance)
        if layer.num_batches_tracked is not None:
            layer.num_batches_tracked.fill_(batches)


@contextmanager
def _measuring(tallies: Sequence[_LayerTally]) -> Iterator[None]:
    """Within this the layers have no running statistics, so even in evaluation they normalize by the batch's own."""
    hooks = [tally.layer.register_forward_pre_hook(tally) for tally in tallies]
    kept = [(tally.layer, tally.layer.running_mean, tally.layer.running_var) for tally in tallies]
    for layer, _, _ in kept:
        layer.running_mean = layer.running_var = None
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
        for layer, mean, variance in kept:
            layer.running_mean = mean
            layer.running_var = variance


def _flags(model: Model, of_floats: bool) -> Tensor:
    """Flag the static statistics among the float buffers, or their counts of batches among the integer ones."""
    slots = model.layout.float_buffers if of_floats else model.layout.integer_buffers
    is_static = np.array([slot.name in model.static for slot in slots])
    return torch.from_numpy(np.repeat(is_static, [slot.size for slot in slots])).to(model.device)
