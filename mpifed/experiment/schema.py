"""An experiment: every setting of a run, checked when it is made."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any, get_args

from pydantic import ValidationError

from mpifed.errors import BadInput, suggestion
from mpifed.experiment.combinations import check_combinations
from mpifed.experiment.data import Data, Model, Partition
from mpifed.experiment.fields import Count, Section, Seed, build_section, explained, setting
from mpifed.experiment.learning import Algorithm, Local, Server
from mpifed.experiment.timing import Clock, Cohort, Run, Work
from mpifed.files.references import reference_to


class Experiment(Section):
    """Takes the experiment file's keys, as in `Experiment(rounds=10, local={"lr": 0.1})`."""

    rounds: Count = setting("Number of rounds", 100)
    seed: Seed = setting("Seed of the partition, the model, the clock and the batches", 0)
    data: Data
    partition: Partition
    model: Model
    algorithm: Algorithm
    local: Local
    server: Server
    cohort: Cohort
    work: Work
    clock: Clock
    run: Run

    def __init__(self, /, **settings: Any) -> None:
        settings = plain(settings)
        for key in settings:
            if key not in Experiment.model_fields:
                raise BadInput(f"{key} is not a known key. {_where_it_belongs(key)}")
        for name, classes in SECTIONS.items():
            _refuse_keys_of_other_sections(name, settings.get(name))
            settings[name] = build_section(name, classes, settings.get(name, {}))
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise explained(error.errors()[0], "", Experiment) from None
        check_combinations(self)

    def evaluates(self, round_number: int) -> bool:
        every = self.run.eval_every
        return round_number in (0, self.rounds) or bool(every and round_number % every == 0)

    def as_json(self) -> str:
        return json.dumps(self.model_dump(), default=_described)


SECTIONS: dict[str, tuple[type[Section], ...]] = {
    name: get_args(field.annotation) or (field.annotation,)
    for name, field in Experiment.model_fields.items()
    if field.is_required()
}


def plain(value: Any) -> Any:
    """A deep copy in TOML's types, so that tuples, paths and NumPy values are welcome. `args` stay as they are."""
    if isinstance(value, Mapping):
        return {key: item if key == "args" else plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _described(value: Any) -> Any:
    """An argument passed from Python, in a form that is the same in every process."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return reference_to(value) if hasattr(value, "__qualname__") else re.sub(r" at 0x[0-9a-f]+", "", str(value))


def _refuse_keys_of_other_sections(name: str, table: object) -> None:
    for key in table if isinstance(table, Mapping) else ():
        homes = _homes(key)
        if key in ("rounds", "seed") and name not in homes:
            raise BadInput(f"{name}.{key} is not a known key. Put {key} above the file's first [section].")
        if key != "kind" and homes and name not in homes:
            raise BadInput(f"{name}.{key} is not a known key. {_where_it_belongs(key)}")


def _homes(key: str) -> list[str]:
    return [name for name, classes in SECTIONS.items() if any(key in kind.model_fields for kind in classes)]


def _where_it_belongs(key: str) -> str:
    if key in ("sweep", "cases"):
        return "This is a sweep file: use `mpifed sweep`."
    if homes := _homes(key):
        return f"Did you mean {' or '.join(f'{name}.{key}' for name in homes)}?"
    return suggestion(key, Experiment.model_fields)
