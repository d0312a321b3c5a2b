"""The loss of any models on the training samples of a block's clients."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from mpifed.engine.alignment import block_copy
from mpifed.engine.base import Engine
from mpifed.engine.loader import BatchLoader
from mpifed.models.model import Buffers
from mpifed.models.tasks.base import Task
from mpifed.ragged import Array

_Piece = tuple[Array, Array, Tensor, Tensor]
"""The rows of some clients, how many samples each has here, and the outputs and the targets of those, end to end."""
_EngineFor = Callable[[Array], Engine]
"""Gives the engine for some jobs."""


def mean_training_losses(
    engine_for: _EngineFor, loader: BatchLoader, task: Task, y: Tensor, buffers: Buffers, jobs: Array
) -> Array:
    """Return each client's mean loss at its row of `y`, measured as evaluation does."""
    pieces = _predictions(engine_for, loader, y, buffers, jobs)
    if task.has_own_loss:
        return _users_losses(task, pieces)
    losses = np.zeros(len(jobs))
    terms = np.zeros(len(jobs))
    for rows, counts, outputs, targets in pieces:
        score = task.score(outputs, targets)
        assert score.losses is not None
        owners = np.repeat(rows, counts)
        np.add.at(losses, owners, score.losses)
        np.add.at(terms, owners, score.terms)
    return losses / np.where(terms, terms, math.nan)


def _predictions(
    engine_for: _EngineFor, loader: BatchLoader, y: Tensor, buffers: Buffers, jobs: Array
) -> Iterator[_Piece]:
    """Go through the clients' samples side by side, in batches as wide as those of training, which are known to fit."""
    train = loader.train
    sizes = train.sizes[jobs["client"]]
    starts = train.starts[jobs["client"]]
    width = int(loader.widths(jobs[:1])[0])
    for done in range(0, sizes.max(), width):
        rows = np.flatnonzero(sizes > done)
        counts = np.minimum(sizes[rows] - done, width)
        batch = loader.evaluation_batch(train.rows, starts[rows] + done, counts, width)
        engine = engine_for(jobs[rows])
        outputs = engine.predict(block_copy(y[rows]), Buffers(buffers.floats[rows], buffers.integers[rows]), batch)
        yield rows, counts, outputs.contiguous(), batch.unpadded(batch.targets)


def _users_losses(task: Task, pieces: Iterator[_Piece]) -> Array:
    """Give the loss all of a client's outputs at once, since it need not be a plain mean over samples."""
    pairs_by_row: dict[int, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    for rows, counts, outputs, targets in pieces:
        pairs = zip(outputs.split(counts.tolist()), targets.split(counts.tolist()), strict=True)
        for row, pair in zip(rows.tolist(), pairs, strict=True):
            pairs_by_row[row].append(pair)
    losses = np.zeros(len(pairs_by_row))
    for row, own_pairs in pairs_by_row.items():
        own_outputs, own_targets = zip(*own_pairs, strict=True)
        losses[row] = float(task.mean_loss(torch.cat(own_outputs), torch.cat(own_targets)))
    return losses
