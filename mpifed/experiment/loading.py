"""Reading experiment files, and laying overrides on them."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mpifed.errors import BadInput
from mpifed.experiment.fields import absolute, absolute_reference
from mpifed.experiment.keys import NAME_OR_FOLDER_KEYS, PATH_KEYS, flatten, is_reference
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
        is_distribution = len(parents) == 2 and parents[0] == "clock"
        name = ".".join(parents)
        kinds = DISTRIBUTIONS if is_distribution else Kinds(name) if name in PARTS else {}
        old, new = kinds.get(str(table.get("kind", next(iter(kinds), "")))), kinds.get(str(kind))
        if old is None or new is None:
            return
        # A key that the old kind lacks too is a mistake, and stays to be reported.
        dropped = [key for key in table if key in old.model_fields and key not in new.model_fields]
        for key in dropped:
            del table[key]
        if dropped:
            self.notes.append(f"{name}.kind = {kind} drops {', '.join(f'{name}.{key}' for key in dropped)}.")


def draft_from(file: Path | None, overrides: Iterable[str] = ()) -> Draft:
    draft = Draft()
    if file is not None:
        draft.apply(read_toml(file), file.absolute().parent)
    draft.apply(parse_overrides(overrides), Path.cwd())
    return draft


def default_folder(file: Path | None) -> Path:
    return Path("runs", file.stem if file else "default")


def read_toml(file: Path) -> dict[str, Any]:
    if not (text := read_text(file)).strip():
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
    """KEY=VALUE words, where a value is TOML or else plain text."""
    parsed = {}
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals or not all(key.split(".")):
            raise BadInput(f"{override!r} is not a setting. Write KEY=VALUE, as in local.lr=0.1.")
        parsed[key] = text if key in PATH_KEYS and not text.startswith(("'", '"')) else _value(text)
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
    if isinstance(value, str) and value and key in PATH_KEYS:
        return absolute(value, folder)
    if (
        isinstance(value, str)
        and key in NAME_OR_FOLDER_KEYS
        and any(Path(absolute(value, folder)).glob("*config.json"))
    ):
        return absolute(value, folder)
    if isinstance(value, str) and is_reference(key):
        return absolute_reference(value, folder)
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
