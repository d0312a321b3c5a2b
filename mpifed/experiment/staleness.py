"""The keys of `[cohort]` that say how much a stale update counts."""

from mpifed.experiment.cohort import CohortSettings
from mpifed.experiment.fields import NonNegative, Section, WholeNumber, setting
from mpifed.experiment.traits import Trait


class Hinge(Section):
    """An update that is k rounds stale counts 1 / (1 + slope max(0, k - after))."""

    slope: NonNegative = setting("How fast the factor falls", 10.0)
    after: WholeNumber = setting("The largest staleness that counts in full", 4)


class StalenessSettings(CohortSettings):
    """The keys of every kind of cohort whose updates may be stale."""

    staleness_power: NonNegative = setting("An update counts (1 + staleness) to the minus this", 0.5)
    hinge: Hinge | None = setting("In place of the power, it counts 1 / (1 + slope max(0, staleness - after))", None)
    max_staleness: WholeNumber | None = setting("A staler update is not used, and is marked late", None)


STALENESS_KEYS = frozenset(StalenessSettings.model_fields) - frozenset(CohortSettings.model_fields)


class AsynchronousSettings(StalenessSettings):
    """The keys of every built-in asynchronous kind of cohort."""

    traits = (Trait.ASYNCHRONOUS,)
