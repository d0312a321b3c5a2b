"""Loss and accuracy on one set of held-out samples, added up in the same order on any number of ranks."""

import math

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.block import Tools
from mpifed.models.losses import fitted
from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.rounds.pieces import Pieces


class Tally:
    def __init__(self, tools: Tools, pieces: Pieces, owner: Array | None, keeps_outputs: bool = False) -> None:
        """`owner` is the client of each of the pieces' rows, if they have any."""
        self._tools, self._pieces, self._owner = tools, pieces, owner
        clients = 0 if owner is None else len(tools.shares)
        self._totals = np.zeros(2 * len(pieces.counts) + clients)
        self._losses, self._correct, self._correct_by_client = np.split(
            self._totals, len(pieces.counts) * np.array([1, 2])
        )
        self._outputs: dict[int, Array] | None = {} if keeps_outputs else None

    def add(self, numbers: Array, models: Tensor, which: Array) -> None:
        """Score those pieces, piece i with `models[which[i]]`."""
        for chosen, y, batch in self._pieces.batches(self._tools, numbers, models, which):
            predictions = self._tools.engine.predict(y, batch)
            for number, outputs, targets in zip(chosen.tolist(), predictions, batch.targets, strict=True):
                self._add_piece(number, outputs.contiguous(), fitted(targets[: len(outputs)], outputs))

    def reduce(self, world: World) -> None:
        world.reduce(self._totals)  # exact: each loss comes from one rank, and the rest are counts

    def loss(self) -> float:
        return float(self._losses.sum()) / len(self._pieces.rows)

    def accuracy(self) -> float:
        return float(self._correct.sum()) / len(self._pieces.rows)

    def accuracy_by_client(self, samples: Array) -> Array:
        measured = (samples > 0) & math.isfinite(self.accuracy())
        return np.asarray(self._correct_by_client / np.where(measured, samples, math.nan))

    def all_outputs(self, world: World) -> Tensor | None:
        """On rank 0, in the order of the rows."""
        found = {number: values for part in world.gather(self._outputs or {}) for number, values in part.items()}
        return torch.from_numpy(np.concatenate([found[number] for number in sorted(found)])) if found else None

    def _add_piece(self, number: int, outputs: Tensor, targets: Tensor) -> None:
        self._losses[number] = float(self._tools.model.loss(outputs, targets)) * len(outputs)
        if self._outputs is not None:
            self._outputs[number] = outputs.cpu().numpy()
        if targets.is_floating_point():
            self._correct[number] = math.nan
            return
        correct = outputs.cpu().numpy().argmax(1) == targets.cpu().numpy()
        self._correct[number] = correct.sum()
        if self._owner is not None:
            np.add.at(
                self._correct_by_client, self._owner[self._pieces.starts[number] :][: len(correct)], 1.0 * correct
            )
