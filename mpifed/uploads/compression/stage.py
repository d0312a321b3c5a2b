"""The stage that sends each update through a compressor, with or without error feedback."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.weighting import divisors
from mpifed.experiment import registry
from mpifed.experiment.schema import Experiment
from mpifed.models.layout import Layout
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, generator
from mpifed.uploads.compression.base import Compressor
from mpifed.uploads.stage import Stage

_ERROR = "compression.error"


class CompressionStage(Stage):
    """Sends Q(u + e) for a compressor Q. With error feedback the client then keeps e <- u + e - Q(u + e).

    The error e is kept in the units of u, since the client's next round may divide by another normalizer.

    Karimireddy, Rebjock, Stich and Jaggi, 2019. Error Feedback Fixes SignSGD and other Gradient Compression Schemes.
    """

    def __init__(self, experiment: Experiment, layout: Layout, parameters: Tensor) -> None:
        """`parameters` are those that clients send."""
        settings = experiment.compression
        shapes = {slot.name: slot.shape for slot in layout.shared_parameters}
        self._experiment = experiment
        self._compressor: Compressor = registry.part("compression", settings.kind)(settings, shapes)
        self._keeps_error = settings.error_feedback
        self.client_state = (_ERROR,) if self._keeps_error else ()

        # A plain upload repeats a tied tensor, as a state dict does. A compressed one holds it once.
        plain_bytes = parameters.nbytes + layout.repeated_bytes_sent
        self._bytes_saved: int = plain_bytes - self._compressor.upload_bytes(len(parameters), parameters.itemsize)

    def upload_bytes(self, before: int) -> int:
        return before - self._bytes_saved

    def apply(self, update: Update, block: Block) -> Update:
        deltas = update.delta.cpu().numpy()
        errors = block.state(_ERROR, torch.zeros_like(update.delta)).cpu().numpy()
        scales = divisors(self._experiment, block.members.normalizers).tolist()
        keys = derive(block.members.jobs["key"], Purpose.COMPRESSION).tolist()

        sent = np.empty(deltas.shape, deltas.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            for row, scale in enumerate(scales):
                self._send(deltas[row] / scale + errors[row], keys[row], sent[row], errors[row])
                sent[row] *= scale

        state = dict(update.state)
        if self._keeps_error:
            state[_ERROR] = torch.from_numpy(errors)
        return replace(update, delta=torch.from_numpy(sent).to(update.delta.device), state=state)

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
