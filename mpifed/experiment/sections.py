"""The sections of an experiment, each checked by itself."""

from collections.abc import Mapping
from typing import Any

from pydantic import SerializeAsAny

from mpifed.errors import BadInput
from mpifed.experiment.aggregator import AggregatorSettings
from mpifed.experiment.algorithm import AlgorithmSettings
from mpifed.experiment.byzantine import ByzantineSettings
from mpifed.experiment.capacity import CapacitySettings
from mpifed.experiment.clock import Clock
from mpifed.experiment.cohort import CohortSettings
from mpifed.experiment.combinations import refuse_conflicts
from mpifed.experiment.compression import CompressionSettings
from mpifed.experiment.data import DataSettings
from mpifed.experiment.fields import Count, Section, Seed, setting
from mpifed.experiment.local import SolverSettings
from mpifed.experiment.mistakes import checked_kind, checked_table
from mpifed.experiment.model import ModelSettings
from mpifed.experiment.partition import PartitionSettings
from mpifed.experiment.privacy import PrivacySettings
from mpifed.experiment.registry import PARTS, Kinds
from mpifed.experiment.run import Run
from mpifed.experiment.server import ServerSettings
from mpifed.experiment.stop import Stop
from mpifed.experiment.topology import TopologySettings
from mpifed.experiment.traits import Causes, Trait
from mpifed.experiment.work import WorkSettings


class Sections(Section):
    rounds: Count = setting("Number of rounds", 100)
    seed: Seed = setting("Seed of the partition, the model, the clock and the batches", 0)
    data: SerializeAsAny[DataSettings]
    partition: SerializeAsAny[PartitionSettings]
    model: SerializeAsAny[ModelSettings]
    algorithm: SerializeAsAny[AlgorithmSettings]
    local: SerializeAsAny[SolverSettings]
    server: SerializeAsAny[ServerSettings]
    byzantine: SerializeAsAny[ByzantineSettings]
    compression: SerializeAsAny[CompressionSettings]
    privacy: PrivacySettings
    aggregator: SerializeAsAny[AggregatorSettings]
    topology: SerializeAsAny[TopologySettings]
    capacity: SerializeAsAny[CapacitySettings]
    cohort: SerializeAsAny[CohortSettings]
    work: SerializeAsAny[WorkSettings]
    clock: Clock
    stop: Stop
    run: Run

    def has(self, trait: Trait) -> bool:
        return trait in self.all_causes()

    @property
    def has_global_model(self) -> bool:
        """Whether there is one model to judge the run by. If not, it is judged by the clients' own."""
        return not (self.has(Trait.NO_GLOBAL_MODEL) or self.has(Trait.SEVERAL_MODELS))

    @property
    def validation_set(self) -> str:
        """The start of the names of the scores by which rounds are compared."""
        return "validation" if self.has_global_model else "personal_validation"

    def sections_with(self, trait: Trait) -> list[str]:
        """Return the names of the sections whose settings have the trait."""
        return [name for name in SECTIONS if trait in getattr(self, name).causes(name)]

    def all_causes(self) -> Causes:
        """Return the traits of all parts, each with the first setting that brings it."""
        causes: Causes = {}
        for name in SECTIONS:
            causes = getattr(self, name).causes(name) | causes
        return causes

    def check_together(self) -> None:
        """Raise BadInput for settings that are each valid, but have no meaning together."""
        for name in SECTIONS:
            for problem in getattr(self, name).problems(self):
                raise BadInput(problem)
        refuse_conflicts(self.all_causes())


SECTIONS = tuple(name for name, field in Sections.model_fields.items() if field.is_required())


def classes_of(name: str) -> Mapping[str, Any]:
    """Return a section's class for each of its kinds. A section without kinds has one, under the empty name."""
    return Kinds(name) if name in PARTS else {"": Sections.model_fields[name].annotation}


def checked_section(name: str, table: Any) -> Any:
    """Return a table as the settings of the section `name`, or raise BadInput for its first mistake."""
    if name in PARTS:
        return checked_kind(name, Kinds(name), table)
    return checked_table(name, classes_of(name)[""], table)


def with_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored experiment with the keys and sections that later releases added, at their defaults."""
    completed = _defaults(Sections) | dict(config)
    for name in SECTIONS:
        classes = classes_of(name)
        table = dict(config.get(name, {}))
        kind = table.setdefault("kind", next(iter(classes))) if name in PARTS else ""
        defaults = _defaults(classes.get(kind, Section))
        completed[name] = table | {key: value for key, value in defaults.items() if key not in table}
    return completed


def _defaults(section: type[Section]) -> dict[str, Any]:
    return {key: field.get_default() for key, field in section.model_fields.items() if not field.is_required()}
