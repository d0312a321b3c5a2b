"""`capacity.kind = "lora"`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from mpifed.capacity.kinds.base import ChannelRule
from mpifed.experiment.capacity import LevelSettings
from mpifed.experiment.fields import setting
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections


class UnequalRanks(ChannelRule):
    """A job holds the first ranks of each adapter. All ranks have the scale alpha / `model.lora.rank`."""

    class Settings(LevelSettings):
        merge: Literal["pad", "norm", "svd"] = setting("`pad` with zeros, `norm` (HetLoRA) or `svd` (FlexLoRA)", "pad")

        traits = (Trait.LOWERS_RANKS, Trait.REFACTORS.where("merge", "svd"))

        def problems(self, experiment: Sections) -> Iterator[str]:
            lora = getattr(experiment.model, "lora", None)
            if lora is None:
                yield "capacity.kind = lora lowers the ranks of adapters, and the model has none. Set model.lora."
            elif lora.freeze_a and self.merge == "svd":
                yield "capacity.merge = svd makes a new A, which model.lora.freeze_a forbids. Use pad, which is exact."
            if self.merge == "svd" and getattr(experiment.compression, "error_feedback", False):
                yield (
                    "capacity.merge = svd makes new factors, in which a client's error of the old ones means nothing. "
                    "Remove compression.error_feedback, or choose another capacity.merge."
                )
            yield from super().problems(experiment)
