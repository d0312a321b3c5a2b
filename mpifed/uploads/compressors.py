"""Ways to send a vector in fewer bytes. Each gives the vector that the server reconstructs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.random import RandomState

from mpifed.errors import BadInput
from mpifed.experiment import uploads
from mpifed.models.layout import Slot
from mpifed.ragged import Array
from mpifed.user_code.plugins import Plugin

_SEED_BYTES = 8


class Compressor(Protocol):
    def upload_bytes(self, size: int, value_bytes: int) -> int: ...

    def compress(self, vector: Array, random: RandomState) -> Array: ...


@dataclass(frozen=True)
class TopK:
    k: int

    def upload_bytes(self, size: int, value_bytes: int) -> int:
        """The places go as a list or as a bitmap, whichever is shorter."""
        return value_bytes * self.k + math.ceil(min(self.k * (size - 1).bit_length(), size) / 8)

    def compress(self, vector: Array, random: RandomState) -> Array:
        return _only(vector, _largest(np.abs(vector), self.k))


@dataclass(frozen=True)
class RandomK:
    k: int
    is_unbiased: bool

    def upload_bytes(self, size: int, value_bytes: int) -> int:
        return value_bytes * self.k + _SEED_BYTES

    def compress(self, vector: Array, random: RandomState) -> Array:
        sent = _only(vector, _largest(-random.random_sample(len(vector)), self.k))
        return sent * (len(vector) / self.k) if self.is_unbiased else sent


@dataclass(frozen=True)
class Qsgd:
    """Alistarh, Grubic, Li, Tomioka and Vojnovic, NeurIPS 2017."""

    bits: int
    bucket_size: int
    is_unbiased: bool

    def upload_bytes(self, size: int, value_bytes: int) -> int:
        return value_bytes * math.ceil(size / self.bucket_size) + math.ceil(size * self.bits / 8)

    def compress(self, vector: Array, random: RandomState) -> Array:
        levels, size = 2 ** (self.bits - 1) - 1, len(vector)
        norms = np.sqrt(np.add.reduceat(np.square(vector, dtype=np.float64), np.arange(0, size, self.bucket_size)))
        steps = np.repeat(np.where(norms > 0, norms, 1) / levels, min(self.bucket_size, size))[:size]
        fraction, whole = np.modf(np.abs(vector) / steps)
        sent: Array = np.copysign((whole + (random.random_sample(size) < fraction)) * steps, vector)
        variance = min(self.bucket_size / (4 * levels**2), math.sqrt(self.bucket_size) / levels)
        return sent if self.is_unbiased else sent / (1 + variance)


class Sign:
    """Karimireddy, Rebjock, Stich and Jaggi, ICML 2019."""

    def upload_bytes(self, size: int, value_bytes: int) -> int:
        return value_bytes + math.ceil(size / 8)

    def compress(self, vector: Array, random: RandomState) -> Array:
        magnitude = np.abs(vector).mean()
        return np.asarray(np.where(vector < 0, -magnitude, magnitude))


class LowRank:
    """One step of PowerSGD from a fresh start. Vogels, Karimireddy and Jaggi, NeurIPS 2019."""

    def __init__(self, rank: int, slots: Sequence[Slot]) -> None:
        shapes = [(slot, slot.shape[0], math.prod(slot.shape[1:])) for slot in slots if slot.shape]
        self._rank = rank
        self._matrices = [
            (slot, rows, columns) for slot, rows, columns in shapes if rank * (rows + columns) < slot.size
        ]

    def upload_bytes(self, size: int, value_bytes: int) -> int:
        saved = sum(slot.size - self._rank * (rows + columns) for slot, rows, columns in self._matrices)
        return value_bytes * (size - saved)

    def compress(self, vector: Array, random: RandomState) -> Array:
        sent = torch.tensor(vector, dtype=torch.float64)
        for slot, rows, columns in self._matrices:
            matrix = slot.of(sent).view(rows, columns)
            basis = torch.linalg.qr(matrix @ torch.tensor(random.standard_normal((columns, self._rank)))).Q
            matrix.copy_(basis @ (basis.T @ matrix))
        return sent.numpy()


class UsersCompressor:
    def __init__(self, settings: uploads.UserCompression) -> None:
        self._plugin = Plugin("compression", settings.factory, settings.args, "compress", "upload_bytes")

    def upload_bytes(self, size: int, value_bytes: int) -> int:
        found = self._plugin.call("upload_bytes", 0, size, value_bytes)
        if not isinstance(found, int | float | np.number) or not 0 <= found < 2**53:
            raise BadInput(f"{self._plugin.name}.upload_bytes returned {found!r:.40}. Return a number of bytes.")
        return math.ceil(found)

    def compress(self, vector: Array, random: RandomState) -> Array:
        sent = np.asarray(self._plugin.call("compress", random.randint(2**32), vector.copy(), random))
        if sent.shape != vector.shape or sent.dtype.kind not in "fiu":
            raise BadInput(f"{self._plugin.name}.compress should return numbers shaped like its vector. Fix it.")
        return sent


def make_compressor(settings: uploads.Compression, slots: Sequence[Slot]) -> Compressor:
    """Error feedback needs an error below the vector's own norm, which the unbiased forms do not have."""
    match settings:
        case uploads.Sparse():
            k = max(1, math.floor(settings.share * sum(slot.size for slot in slots) + 1e-9))
            return TopK(k) if settings.kind == "top_k" else RandomK(k, not settings.error_feedback)
        case uploads.Qsgd():
            return Qsgd(settings.bits, settings.bucket_size, not settings.error_feedback)
        case uploads.LowRank():
            return LowRank(settings.rank, slots)
        case uploads.UserCompression():
            return UsersCompressor(settings)
    return Sign()


def _largest(values: Array, count: int) -> Array:
    """Their places. Ties go to the lower place."""
    least = np.partition(values, -count)[-count]
    above = np.flatnonzero(values > least)
    return np.concatenate([above, np.flatnonzero(values == least)[: count - len(above)]])


def _only(vector: Array, places: Array) -> Array:
    sent = np.zeros_like(vector)
    sent[places] = vector[places]
    return sent
