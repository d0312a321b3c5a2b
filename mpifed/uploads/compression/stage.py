"""Sending each update through a compressor, with or without error feedback."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.weighting import divisors
from mpifed.experiment.schema import Experiment
from mpifed.randomness import Purpose, derive, generator
from mpifed.uploads.compressors import Compressor
from mpifed.uploads.stage import Stage

_ERROR = "compression.error"


class Compression(Stage):
    """The error is kept in units of u, since the next round may divide by another normalizer."""

    def __init__(self, experiment: Experiment, compressor: Compressor, parameters: Tensor, repeated_bytes: int) -> None:
        """A state dict repeats a tied tensor in `repeated_bytes`, and a compressed upload holds it once."""
        self._experiment, self._compressor = experiment, compressor
        compressed_bytes = compressor.upload_bytes(len(parameters), parameters.itemsize)
        self._saved_bytes = parameters.nbytes + repeated_bytes - compressed_bytes
        self.client_state = (_ERROR,) if experiment.compression.error_feedback else ()

    def upload_bytes(self, before: int) -> int:
        return before - self._saved_bytes

    def client(self, update: Update, block: Block) -> Update:
        deltas, members = update.delta.cpu().numpy(), block.members
        sent, errors = (
            np.empty(deltas.shape, deltas.dtype),
            block.state(_ERROR, torch.zeros_like(update.delta)).cpu().numpy(),
        )
        keys = derive(members.jobs["key"], Purpose.COMPRESSION).tolist()
        with np.errstate(over="ignore", invalid="ignore"):
            for row, divisor in enumerate(divisors(self._experiment, members.normalizers).tolist()):
                wanted = deltas[row] / divisor + errors[row]
                sent[row] = wanted  # if it is not finite, the server must see that
                if np.isfinite(wanted).all():
                    sent[row] = self._compressor.compress(wanted, generator(keys[row]))
                    if self.client_state and np.isfinite((left := wanted - sent[row]).sum()):
                        errors[row] = left
                sent[row] *= divisor
        state = dict.fromkeys(self.client_state, torch.from_numpy(errors))
        return replace(update, delta=torch.from_numpy(sent).to(update.delta.device), state={**update.state, **state})
