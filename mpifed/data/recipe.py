"""The settings that decide how data is converted."""

import json
from dataclasses import dataclass
from typing import Any, Self

from mpifed.experiment.data import DataSettings, GivenClasses
from mpifed.experiment.schema import Experiment

_APPLIED_AFTER_CONVERSION = {"normalize", "augment", "transform", "pool", "download", "weights"}


@dataclass(frozen=True)
class Learned:
    """What a run took from its training samples. Other samples must share it if the run's model is to score them."""

    classes: GivenClasses
    vocabulary: list[str] | None


@dataclass(frozen=True)
class Recipe:
    """All that a conversion is told of an experiment. So experiments with one recipe can share a cache entry."""

    data: DataSettings
    seed: int | None
    """The run's seed, if the samples are drawn from it."""
    task: str | None
    """None if the labels decide."""
    is_task_named: bool
    """Whether `model.task` says so itself, in which case the labels are not second-guessed."""
    tokenizer: str | None
    """None if the data's format decides."""
    is_for_transformers: bool
    defers_vocabulary: bool
    """Whether samples of text will be held out. The vocabulary is then cut down only once they are known."""
    dtype: str
    group_column: str | None
    """The column that the partition deals by, which is then kept beside the samples."""
    learned: Learned | None
    """Set if the samples are for a model that other data has trained."""

    @classmethod
    def of(cls, experiment: Experiment, learned: Learned | None = None) -> Self:
        data = experiment.data
        return cls(
            data=data,
            seed=experiment.seed if data.draws_from_run_seed else None,
            task=experiment.task,
            is_task_named=bool(experiment.model.task),
            tokenizer=experiment.tokenizer,
            is_for_transformers=experiment.model.is_of_transformers,
            defers_vocabulary=data.may_hold_text and experiment.partition.holds_out,
            dtype=experiment.run.dtype,
            group_column=experiment.partition.group_column,
            learned=learned,
        )

    def key(self) -> str:
        """Return a text that two recipes share if they convert the same files alike."""
        data = self.data.model_dump(exclude=_APPLIED_AFTER_CONVERSION)
        return json.dumps(vars(self) | {"data": data}, default=_as_json)


def _as_json(value: Any) -> Any:
    """Spell an array out, since its `repr` leaves values out."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)
