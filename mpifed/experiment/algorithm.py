"""The `[algorithm]` section. Its kinds are in algorithms/methods/."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

from mpifed.experiment.fields import Section, Steps, setting
from mpifed.experiment.registry import Kinds
from mpifed.experiment.traits import Trait, Traits


class UpdateNormalization(NamedTuple):
    """How FedNova's rule, c = tau_eff p / A, is applied."""

    by_steps: bool
    """Whether A is the step count, whatever the solver."""
    tau_eff: str | float = "normalizer"
    """A number, or the name of a way to work it out from a round's updates."""


class AlgorithmSettings(Section):
    """The base of each algorithm's `Settings`."""

    kind: str = "python"  # so that a user's class needs none
    weights: Literal["samples", "uniform"] = setting("Weigh clients by `samples`, or `uniform`ly", "samples")

    implied_traits: ClassVar[tuple[Trait, ...]] = ()
    """The traits that follow from the members of the algorithm's class, which fills this in."""

    @classmethod
    def all_traits(cls) -> Traits:
        return (*super().all_traits(), *cls.implied_traits)

    @property
    def normalization(self) -> UpdateNormalization | None:
        """How the updates are normalized, or None if they are averaged as they are."""
        return None

    @property
    def normalizes(self) -> bool:
        """Whether each update is divided by its A."""
        return self.normalization is not None

    @property
    def normalizes_by_steps(self) -> bool:
        """Whether A is the step count, whatever the solver."""
        normalization = self.normalization
        return normalization is not None and normalization.by_steps

    @property
    def fixed_tau_eff(self) -> float:
        """What multiplies the mean of the normalized updates. Only for settings without `SCALES_BY_COHORT`."""
        normalization = self.normalization
        return 1.0 if normalization is None else float(normalization.tau_eff)


class FineTuningSettings(AlgorithmSettings):
    """The settings of an algorithm without personal models, whose global model clients may therefore fine-tune."""

    finetune_steps: Steps | None = setting("Also score each client after this many steps from the global model", None)
    traits: ClassVar[Traits] = (Trait.PERSONALIZES.where("finetune_steps"),)


def recorded_traits(settings: AlgorithmSettings) -> list[str]:
    """Return the names of the algorithm's traits, for a run to store."""
    return sorted(trait.name for trait in settings.causes("algorithm"))


def stored_run_has(trait: Trait, config: Mapping[str, Any], recorded: Iterable[str]) -> bool:
    """Return whether a stored run's algorithm has the trait, without loading any code of the user's.

    A run of an earlier release has recorded no traits. It has those that its kind always has.
    """
    settings_class = Kinds("algorithm").get(config["algorithm"]["kind"], AlgorithmSettings)
    return trait.name in recorded or trait in settings_class.all_traits()
