"""The rule `python`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.fields import UserCode
from mpifed.ragged import Array
from mpifed.uploads.robust.base import AggregationRule
from mpifed.user_code.plugins import Plugin

if TYPE_CHECKING:
    from mpifed.uploads.robust.updates import ShardedUpdates


class UserRule(AggregationRule):
    """Calls a user's object with the method `combine`, and checks what it returns."""

    class Settings(AggregationRule.Settings, UserCode):
        pass

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._plugin = Plugin("aggregator", settings.factory, settings.args, "combine")

    def combine(self, updates: ShardedUpdates) -> Array:
        combined = np.asarray(self._plugin.call("combine", updates.key, updates))
        if combined.shape != updates.previous.shape or combined.dtype.kind not in "fiu":
            raise BadInput(f"{self._plugin.name}.combine should return one number for each parameter. Fix it.")
        return combined.astype(np.float64)
