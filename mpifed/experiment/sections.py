"""The sections of an experiment, each checked by itself."""

from collections.abc import Mapping
from typing import Annotated, Any, get_args

from mpifed.experiment.data import Data, Partition
from mpifed.experiment.fields import BY_KIND, Count, Section, Seed, kinds_of, setting, with_default_kind
from mpifed.experiment.learning import AlgorithmSettings, Local, Server
from mpifed.experiment.model import ModelSettings
from mpifed.experiment.timing import Clock, CohortSettings, Run, Stop, Work
from mpifed.experiment.uploads import AggregatorSettings, Byzantine, Compression, Privacy, is_robust


class Sections(Section):
    rounds: Count = setting("Number of rounds", 100)
    seed: Seed = setting("Seed of the partition, the model, the clock and the batches", 0)
    data: Annotated[Data, BY_KIND]
    partition: Annotated[Partition, BY_KIND]
    model: Annotated[ModelSettings, BY_KIND]
    algorithm: Annotated[AlgorithmSettings, BY_KIND]
    local: Annotated[Local, BY_KIND]
    server: Annotated[Server, BY_KIND]
    byzantine: Annotated[Byzantine, BY_KIND]
    compression: Annotated[Compression, BY_KIND]
    privacy: Privacy
    aggregator: Annotated[AggregatorSettings, BY_KIND]
    cohort: Annotated[CohortSettings, BY_KIND]
    work: Annotated[Work, BY_KIND]
    clock: Clock
    stop: Stop
    run: Run

    @property
    def has_only_personal_models(self) -> bool:
        return bool(self.model.personal) or self.algorithm.kind in ("local", "fedrep")

    @property
    def sections_on_uploads(self) -> list[str]:
        """Those in use that change what clients send, or how it is combined."""
        in_use = {
            "privacy": self.privacy.clip_norm,
            "aggregator": is_robust(self.aggregator),
            "compression": self.compression.kind != "none",
            "byzantine": self.byzantine.kind != "none",
        }
        return [name for name, is_used in in_use.items() if is_used]


SECTIONS: dict[str, tuple[type[Section], ...]] = {
    name: get_args(field.annotation) or (field.annotation,)
    for name, field in Sections.model_fields.items()
    if field.is_required()
}


def with_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    """A stored experiment, with the keys and sections that later releases added at their defaults."""
    completed = _defaults(Sections) | dict(config)
    for name, classes in SECTIONS.items():
        table = with_default_kind(classes, config.get(name, {}))
        section = kinds_of(classes).get(table["kind"], Section) if "kind" in table else classes[0]
        completed[name] = table | {key: value for key, value in _defaults(section).items() if key not in table}
    return completed


def _defaults(section: type[Section]) -> dict[str, Any]:
    return {key: field.get_default() for key, field in section.model_fields.items() if not field.is_required()}
