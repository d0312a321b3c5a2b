"""The compressor `python`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.fields import UserCode
from mpifed.ragged import Array
from mpifed.uploads.compression.base import Compressor, Shapes
from mpifed.user_code.plugins import Plugin

if TYPE_CHECKING:
    from numpy.random import RandomState

_MOST_BYTES = 2**53


class UserCompressor(Compressor):
    """Calls a user's object with the methods of `Compressor`, and checks what they return.

    If it has a method `prepare`, that is told what a built-in compressor knows from the start.
    """

    class Settings(Compressor.Settings, UserCode):
        pass

    def __init__(self, settings: Settings, shapes: Shapes) -> None:
        super().__init__(settings, shapes)
        self._plugin = Plugin("compression", settings.factory, settings.args, "compress", "upload_bytes")
        if self._plugin.has("prepare"):
            self._plugin.set_up("prepare", dict(shapes), settings.error_feedback)

    def upload_bytes(self, size: int, value_bytes: int) -> int:
        count = self._plugin.set_up("upload_bytes", size, value_bytes)
        if not isinstance(count, int | float | np.number) or not 0 <= count < _MOST_BYTES:
            raise BadInput(f"{self._plugin.name}.upload_bytes returned {count!r:.40}. Return a number of bytes.")
        return math.ceil(count)

    def compress(self, vector: Array, random: RandomState) -> Array:
        key = random.randint(2**32)
        sent = np.asarray(self._plugin.call("compress", key, vector.copy(), random))
        if sent.shape != vector.shape or sent.dtype.kind not in "fiu":
            raise BadInput(f"{self._plugin.name}.compress should return numbers shaped like its vector. Fix it.")
        return sent
