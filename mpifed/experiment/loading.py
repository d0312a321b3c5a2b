"""Reading experiment files, and laying overrides on them."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mpifed.errors import BadInput
from mpifed.experiment.fields import Section, absolute, absolute_reference
from mpifed.experiment.keys import NAME_OR_FOLDER_KEYS, PATH_KEYS, flatten, is_reference, names_a_file
from mpifed.experiment.per_client import DISTRIBUTIONS
from mpifed.experiment.registry import PARTS, Kinds
from mpifed.experiment.schema import Experiment, plain
from mpifed.formats.text import read_text

_MAX_DEPTH = 20


class Draft:
    """An experiment being put together from layers of settings, each beating the ones before."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._table: dict[str, Any] = {}

    def apply(self, settings: Mapping[str, Any], folder: Path) -> None:
        """Lay `settings` on top. Their paths are relative to `folder`."""
        _check_depth(settings)
        flat = flatten(plain(settings))
        # Kinds go first, so that what they drop comes only from earlier layers.
        for key in sorted(flat, key=lambda key: not key.endswith(".kind")):
            self._set(key, _anchored(key, flat[key], folder))

    @property
    def settings(self) -> dict[str, Any]:
        """The layers so far as one table, whose paths are absolute."""
        return self._table

    def finish(self) -> Experiment:
        return Experiment(**self._table)

    def _set(self, key: str, value: Any) -> None:
        *parents, leaf = key.split(".")
        table = self._table
        for parent in parents:
            if not isinstance(table.get(parent), dict):
                table[parent] = {}
            table = table[parent]
        if leaf == "kind" and parents:
            self._drop_foreign_keys(parents, table, value)
        table[leaf] = dict(value) if isinstance(value, dict) else value

    def _drop_foreign_keys(self, parents: list[str], table: dict[str, Any], kind: Any) -> None:
        """Remove the keys that the table's kind had so far, and that its new kind lacks."""
        name = ".".join(parents)
        kinds = _kinds_of(name)
        default_kind = next(iter(kinds), "")
        old = kinds.get(str(table.get("kind", default_kind)))
        new = kinds.get(str(kind))
        if old is None or new is None:
            return
        # A key that the old kind lacks too is a mistake, and stays to be reported.
        dropped = [key for key in table if key in old.model_fields and key not in new.model_fields]
        for key in dropped:
            del table[key]
        if dropped:
            self.notes.append(f"{name}.kind = {kind} drops {', '.join(f'{name}.{key}' for key in dropped)}.")


def _kinds_of(table: str) -> Mapping[str, type[Section]]:
    if table.rpartition(".")[0] == "clock":
        return DISTRIBUTIONS
    return Kinds(table) if table in PARTS else {}


def draft_from(file: Path | None, overrides: Iterable[str] = ()) -> Draft:
    """Return the settings of an experiment file, with the command line's KEY=VALUE words on top."""
    draft = Draft()
    if file is not None:
        draft.apply(read_toml(file), file.absolute().parent)
    draft.apply(parse_overrides(overrides), Path.cwd())
    return draft


def default_folder(file: Path | None) -> Path:
    return Path("runs", file.stem if file else "default")


def read_toml(file: Path) -> dict[str, Any]:
    text = read_text(file)
    if not text.strip():
        raise BadInput(f"{file} is empty. `mpifed init` writes a file to start from.")
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise BadInput(f"{file} nests more than {_MAX_DEPTH} deep. Flatten it.") from None
    except ValueError as error:
        raise BadInput(
            f"{file} is not valid TOML: {error}. Text goes in straight quotes, and decimals take a point."
        ) from None
    _check_depth(table)
    return table


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """Return the settings in KEY=VALUE words. A value is read as TOML, or else as plain text."""
    parsed = {}
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals or not all(key.split(".")):
            raise BadInput(f"{override!r} is not a setting. Write KEY=VALUE, as in local.lr=0.1.")
        is_bare_path = key in PATH_KEYS and not text.startswith(("'", '"'))
        parsed[key] = text if is_bare_path else _value(text)
    return parsed


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        pass
    try:
        return float(text) if "." in text else text  # TOML lacks ".5"
    except ValueError:
        return text


def _anchored(key: str, value: Any, folder: Path) -> Any:
    """Return the value with any path in it resolved from the folder."""
    if not isinstance(value, str):
        return value
    if is_reference(key):
        return absolute_reference(value, folder)
    if names_a_file(key, value) and value:
        return absolute(value, folder)
    # Without a configuration in that folder, the value is a name on Hugging Face's hub.
    if key in NAME_OR_FOLDER_KEYS and any(Path(absolute(value, folder)).glob("*config.json")):
        return absolute(value, folder)
    return value


def _check_depth(value: Any, depth: int = 0) -> None:
    if depth > _MAX_DEPTH:
        raise BadInput(f"The settings nest more than {_MAX_DEPTH} deep. Flatten them.")
    if isinstance(value, Mapping):
        for key, item in value.items():
            _check_depth(item, depth + 1 + str(key).count("."))
    elif isinstance(value, list):
        for item in value:
            _check_depth(item, depth + 1)
