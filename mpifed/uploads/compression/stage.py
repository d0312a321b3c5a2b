"""The stage that sends each update through a compressor, with or without error feedback."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.weighting import divisors
from mpifed.experiment import registry
from mpifed.experiment.schema import Experiment
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, generator
from mpifed.uploads.compression.base import Compressor, Shapes
from mpifed.uploads.stage import Stage

ERROR = "compression.error"


class CompressionStage(Stage):
    """Sends Q(u + e) for a compressor Q. With error feedback the client then keeps e <- u + e - Q(u + e).

    The error e is kept in the units of u, since the client's next round may divide by another normalizer.

    Karimireddy, Rebjock, Stich and Jaggi, 2019. Error Feedback Fixes SignSGD and other Gradient Compression Schemes.
    """

    def __init__(self, experiment: Experiment, shapes: Shapes, value_bytes: int, repeated_bytes: int) -> None:
        """`shapes` are those of the parameters that clients send, and `repeated_bytes` those of their further keys."""
        settings = experiment.compression
        self.size = sum(map(math.prod, shapes.values()))
        self.value_bytes = value_bytes
        self._experiment = experiment
        self._compressor: Compressor = registry.part("compression", settings.kind)(settings, shapes)
        self._keeps_error = settings.error_feedback
        self.client_state = (ERROR,) if self._keeps_error else ()

        # A plain upload repeats a tied tensor, as a state dict does. A compressed one holds it once.
        plain_bytes = self.size * value_bytes + repeated_bytes
        self._bytes_saved: int = plain_bytes - self._compressor.upload_bytes(self.size, value_bytes)

    def upload_bytes(self, before: int) -> int:
        return before - self._bytes_saved

    def apply(self, update: Update, block: Block) -> Update:
        sent, errors = self.compressed(update.delta, block.state(ERROR, torch.zeros_like(update.delta)), block)
        kept = {ERROR: errors} if self._keeps_error else {}
        return replace(update, delta=sent, state={**update.state, **kept})

    def compressed(self, delta: Tensor, old_errors: Tensor, block: Block) -> tuple[Tensor, Tensor]:
        """Return what a block's clients send, and on the host their new errors. `old_errors` may be overwritten."""
        deltas = delta.cpu().numpy()
        errors = old_errors.cpu().numpy()
        scales = divisors(self._experiment, block.members.normalizers).tolist()
        keys = derive(block.members.jobs["key"], Purpose.COMPRESSION).tolist()

        sent = np.empty(deltas.shape, deltas.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            for row, scale in enumerate(scales):
                self._send(deltas[row] / scale + errors[row], keys[row], sent[row], errors[row])
                sent[row] *= scale
        return torch.from_numpy(sent).to(delta.device), torch.from_numpy(errors)

    def _send(self, vector: Array, key: int, sent: Array, error: Array) -> None:
        """Write one client's compressed vector into `sent` and, under error feedback, what it lost into `error`."""
        if not np.isfinite(vector).all():
            sent[:] = vector  # compression must not hide a divergence from the server
            return
        sent[:] = self._compressor.compress(vector, generator(key))
        if self._keeps_error:
            lost = vector - sent
            if np.isfinite(lost.sum()):
                error[:] = lost
