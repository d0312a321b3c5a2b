"""Dropout masks for the kernels. torch draws them, exactly as it would for a module that it runs itself."""

import numpy as np
import torch

from mpifed import ragged
from mpifed.engine.alignment import SLACK
from mpifed.engine.compiled.program import ClientArrays, LayerKind, Program, Workspace
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive


def masks_of_batches(program: Program, workspace: Workspace, keys: Array, counts: Array) -> Array:
    """Return the masks of one batch after another. Each batch has a key, and a count of samples."""
    pitch = program.mask_size * workspace.capacity
    masks = torch.from_numpy(np.empty(len(counts) * pitch + SLACK, workspace.memory.dtype))
    dropout_layers = program.layers[program.layers["kind"] == LayerKind.DROPOUT]
    dropouts = dropout_layers[["mask", "input_size", "kept"]].tolist()
    generator = torch.Generator()
    for number, (key, count) in enumerate(zip(keys.tolist(), counts.tolist(), strict=True)):
        generator.manual_seed(key)
        for offset, size, kept in dropouts:
            start = number * pitch + offset * workspace.capacity
            masks[start : start + count * size].bernoulli_(kept, generator=generator)
    return masks.numpy()


def masks_of_steps(program: Program, workspace: Workspace, clients: ClientArrays, steps: Array) -> Array:
    """Return the masks of those steps, which are numbered through, one client after another."""
    first_steps = ragged.starts(clients.steps)
    owners = first_steps.searchsorted(steps, "right") - 1
    numbers = steps - first_steps[owners]
    sizes = clients.sizes[owners]
    batch_sizes = clients.batch_sizes[owners]
    batches_an_epoch = -(-sizes // batch_sizes)
    samples_left = sizes - numbers % batches_an_epoch * batch_sizes
    keys = derive(clients.keys[owners], Purpose.BATCH, numbers)
    return masks_of_batches(program, workspace, keys, np.minimum(batch_sizes, samples_left))
