"""Nothing that a run reads is ever deleted or replaced."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mpifed.errors import BadInput
from mpifed.experiment.keys import NAME_OR_FOLDER_KEYS, PATH_KEYS, flatten, is_reference
from mpifed.front_end import option
from mpifed.storage.folder import CHECKPOINT, RunFolder

Inputs = list[tuple[str, Path]]
"""Files and folders, each after the key that names it."""

_NEVER_REPLACED = {".h5": "a run's own file", ".toml": "an experiment's file", ".py": "Python code"}
_NEVER_DATA = (".html", ".pdf", ".tex", ".md", ".pt", ".pth", ".inputs.json")


def inputs_of(config: Mapping[str, Any]) -> Inputs:
    """All that exists and that the settings name. Any text among a factory's arguments may be a path."""
    found = []
    for key, value in flatten(config).items():
        if is_reference(key) and isinstance(value, str):
            value = value.rpartition(":")[0]
        elif key not in (*PATH_KEYS, *NAME_OR_FOLDER_KEYS) and ".args." not in key:
            continue
        found += [(key, Path(text)) for text in _texts(value) if os.path.exists(text)]  # noqa: PTH110
    return [(key, path / CHECKPOINT if key == "model.init" and path.is_dir() else path) for key, path in found]


def refuse_to_write_over(folder: Path, inputs: Inputs) -> None:
    """A run replaces its own files as it goes, with or without --overwrite."""
    if not folder.is_dir():
        return
    own_files = RunFolder(folder).own_files()
    for key, path in inputs:
        if any(_lies_in(path, file) for file in own_files):
            raise BadInput(
                f"{key} reads {path}, which a run in {folder} would replace. "
                f"Choose another {option('--out')}, or read a copy that lies elsewhere."
            )


def refuse_to_replace(file: Path, flag: str, inputs: Inputs) -> None:
    """For a file that a command is about to write."""
    if not file.exists():
        return
    what = "a folder" if file.is_dir() else _NEVER_REPLACED.get(file.resolve().suffix)
    for key, path in inputs:
        if _is_read(file, key, path):
            what = what or f"what the run reads as {key}"
    if what:
        raise BadInput(f"{flag} would replace {file}, which is {what}. Name a new file.")


def _is_read(file: Path, key: str, path: Path) -> bool:
    if not path.is_dir():
        return path.exists() and file.samefile(path)
    # A folder of data may be the working folder, where last time's page and model lie.
    may_be_read = key in NAME_OR_FOLDER_KEYS or (key == "data.path" and not file.name.endswith(_NEVER_DATA))
    return may_be_read and _lies_in(file, path)


def _lies_in(path: Path, place: Path) -> bool:
    """By its name, or by where its links lead."""
    named = path.absolute().parent.resolve() / path.name
    return any(one.is_relative_to(place.resolve()) for one in (named, path.resolve()))


def _texts(value: object) -> Iterable[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [text for item in value for text in _texts(item)]
    with contextlib.suppress(TypeError):
        return [os.fsdecode(value)]  # type: ignore[arg-type]
    return []
