"""The `[partition]` section: what all its kinds have. The kinds are in `data/partitions`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, Literal

from mpifed.experiment.fields import BelowOne, Section, Seed, setting
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections


class PartitionSettings(Section):
    """Which samples and clients are held out. A kind adds how the samples are given to clients."""

    kind: str
    test_fraction: BelowOne = setting("Share of each client's samples held out for testing", 0.0)
    validation_fraction: BelowOne = setting("Share held out for validation", 0.0)
    unseen_fraction: BelowOne = setting("Share of the clients that never train, and are scored apart", 0.0)
    hold_out: Literal["auto", "random", "last"] = setting(
        "Which samples are held out: `random`, each client's `last`, or by `auto` the last of sliding windows", "auto"
    )
    seed: Seed | None = setting("Seed of the partition and hold-out; the run's if unset", None)

    traits = (Trait.SCORES_GLOBAL_MODEL.where("unseen_fraction"),)
    keeps_clients: ClassVar[bool] = False
    """Whether each sample stays with the client that the data gives it."""

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.test_fraction + self.validation_fraction >= 1:
            yield "partition.test_fraction and validation_fraction leave nothing to train on. Lower them."

    @property
    def holds_out(self) -> bool:
        return bool(self.test_fraction or self.validation_fraction or self.unseen_fraction)

    @property
    def guards_against_leaks(self) -> bool:
        """Whether copies and overlapping windows are kept on one side of the hold-out."""
        return self.hold_out != "random"

    @property
    def group_column(self) -> str | None:
        """The column of a table by which the samples are dealt, if there is one."""
        return None

    def for_data_without_clients(self) -> "PartitionSettings":
        """Return the settings that apply if the data names no clients."""
        return self
