"""The section `[aggregator]`: the rule that combines a round's updates. The rules are in `mpifed.uploads.robust`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from mpifed.experiment.fields import Clients, Section, WholeNumber, setting
from mpifed.experiment.traits import Trait, Traits

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

_SET_TOLERATE = "Set it to the number of attackers to expect in a round."


class AggregatorSettings(Section):
    """The keys that all aggregation rules have. Mixing or bucketing makes even the mean a robust rule."""

    kind: str
    tolerate: WholeNumber | None = setting("f: the attackers to expect in a round", None)
    mixing: bool = setting("First replace each update by the mean of its nearest", False)
    bucketing: Clients | None = setting("First average random buckets of this many updates", None)

    needs_tolerate: ClassVar[bool] = False
    """Whether the rule has no meaning without f."""

    traits: ClassVar[Traits] = (
        Trait.ROBUST.where("mixing"),
        Trait.ROBUST.where("bucketing"),
        Trait.CHANGES_UPLOADS.where("mixing"),
        Trait.CHANGES_UPLOADS.where("bucketing"),
    )

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.tolerate is not None:
            return
        if self.mixing:
            yield f"aggregator.mixing needs aggregator.tolerate. {_SET_TOLERATE}"
        if self.needs_tolerate:
            yield f"aggregator.kind = {self.kind} needs aggregator.tolerate. {_SET_TOLERATE}"
