"""The `[cohort]` section: who trains, and when a round closes. Its kinds are the policies in `schedule/cohorts/`."""

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar, Self

from mpifed.experiment.fields import Clients, Count, Section, setting
from mpifed.experiment.traits import Trait, Traits

if TYPE_CHECKING:
    from mpifed.ragged import Array


class CohortSettings(Section):
    """The keys that every kind of cohort has, and what other parts may ask of it before the run."""

    kind: str
    min_separation: Count | None = setting("A client that was used is not drawn for this many rounds", None)
    quorum: Clients | None = setting("Wait until this many are online, and take no step with fewer updates", None)
    traits: ClassVar[Traits] = (Trait.NEEDS_SYNCHRONY.where("quorum"), Trait.NEEDS_QUORUM.where("quorum"))

    @abstractmethod
    def updates_a_round(self, clients: int) -> float:
        """Return how many updates a round of that many clients is expected to use, if nobody drops out.

        Privacy divides the sum of the updates by it, since it must hide how many there really were.
        """

    def chances_of_being_drawn(self, shares: "Array") -> "Array | float | None":
        """Return the chance that a round draws each client with samples if all are online, where a formula gives it."""
        return self.sampling_rate

    def with_code_loaded(self) -> Self:
        """Return these settings with the traits of the user's code that they name, which checking them never runs."""
        return self

    @property
    def sampling_rate(self) -> float | None:
        """Each client's chance of being drawn, if the draws are independent. Only that amplifies privacy."""
        return None
