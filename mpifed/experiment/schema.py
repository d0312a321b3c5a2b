"""An experiment: every setting of a run, checked when it is made."""

import json
import os
from collections.abc import Mapping
from typing import Any

from pydantic import PrivateAttr, ValidationError

from mpifed.errors import BadInput, suggestion
from mpifed.experiment.algorithm import AlgorithmSettings
from mpifed.experiment.data_kind import with_data_kind
from mpifed.experiment.mistakes import value_mistake
from mpifed.experiment.passed import Objects, with_names, without_addresses
from mpifed.experiment.sections import SECTIONS, Sections, checked_section, classes_of
from mpifed.experiment.topology import TopologySettings
from mpifed.user_code.references import reference_to


class Experiment(Sections):
    """The settings of one run, checked when it is made and frozen afterwards.

    It takes the keys of [the experiment file](experiment.md), with a dict for each section, and gives them back as
    attributes with their defaults filled in. A loss, a metric or a factory may be the function itself.

    Raises:
        BadInput: For a key that is unknown, a value out of range, or settings that have no meaning together.

    Examples:
        >>> experiment = mpifed.Experiment(rounds=10, local={"lr": 0.1})
        >>> experiment.local.lr, experiment.local.batch_size, experiment.algorithm.kind
        (0.1, 32, 'fednova')
    """

    _objects: Objects = PrivateAttr()

    def __init__(self, /, **settings: Any) -> None:
        objects: Objects = {}
        settings = with_names(plain(settings), objects)
        for key in settings:
            if key not in Experiment.model_fields:
                raise BadInput(f"{key} is not a known key. {_where_it_belongs(key)}")
        settings["data"] = with_data_kind(settings.get("data", {}))
        for name in SECTIONS:
            _refuse_keys_of_other_sections(name, settings.get(name))
        for name in SECTIONS:
            settings[name] = checked_section(name, settings.get(name, {}))
        settings["algorithm"] = _with_default_weights(settings["algorithm"], settings["topology"])
        if settings["data"].language_key and not settings["model"].task:
            settings["model"] = settings["model"].model_copy(update={"task": "tokens"})
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise value_mistake("", Experiment, error.errors()[0]) from None
        self._objects = objects
        self.check_together()

    @property
    def task(self) -> str | None:
        """The task that the settings name or imply, or None if the labels decide."""
        implied = {"cross_entropy": "classification", "mse": "regression"}
        return self.data.task or self.model.task or implied.get(self.model.loss)

    @property
    def tokenizer(self) -> str | None:
        """None if the data's format decides."""
        return self.data.given_tokenizer or self.model.hub_name

    def as_json(self) -> str:
        return json.dumps(self.model_dump(), default=_described)


def objects_of(experiment: Experiment) -> Objects:
    """Return the objects that a caller passed in place of references, by the names that they got."""
    return experiment._objects


def plain(value: Any) -> Any:
    """Copy settings into TOML's types, so that tuples, paths and NumPy values are welcome. `args` stay as they are."""
    if isinstance(value, Mapping):
        return {key: item if key == "args" else plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _with_default_weights(algorithm: AlgorithmSettings, topology: TopologySettings) -> AlgorithmSettings:
    if topology.default_weights is None or "weights" in algorithm.model_fields_set:
        return algorithm
    return algorithm.model_copy(update={"weights": topology.default_weights})


def _described(value: Any) -> Any:
    """Describe an argument passed from Python, in a form that is the same in every process."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return reference_to(value) if hasattr(value, "__qualname__") else without_addresses(str(value))


def _refuse_keys_of_other_sections(name: str, table: object) -> None:
    if not isinstance(table, Mapping):
        return
    classes = classes_of(name)
    # Looking at other kinds imports their parts, so it waits for a key that the chosen kind lacks.
    chosen = classes.get(str(table.get("kind", next(iter(classes)))))
    for key in table:
        if chosen is None or key in chosen.model_fields or _has_key(name, key):
            continue
        if key in ("rounds", "seed"):
            raise BadInput(f"{name}.{key} is not a known key. Put {key} above the file's first [section].")
        if _sections_with(key):
            raise BadInput(f"{name}.{key} is not a known key. {_where_it_belongs(key)}")


def _sections_with(key: str) -> list[str]:
    return [name for name in SECTIONS if _has_key(name, key)]


def _has_key(name: str, key: str) -> bool:
    return any(key in section.model_fields for section in classes_of(name).values())


def _where_it_belongs(key: str) -> str:
    if key in ("sweep", "cases"):
        return "This is a sweep file: use `mpifed sweep`."
    candidates = [f"{name}.{key}" for name in _sections_with(key)]
    if candidates:
        return f"Did you mean {' or '.join(candidates)}?"
    return suggestion(key, Experiment.model_fields)
