"""Refusing to delete or replace anything that a run reads."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mpifed.errors import BadInput
from mpifed.experiment.keys import NAME_OR_FOLDER_KEYS, flatten, is_reference, names_a_file
from mpifed.front_end import option
from mpifed.storage.folder import CHECKPOINT, RunFolder

Inputs = list[tuple[str, Path]]
"""The files and folders that a run reads, each after the key that names it."""

_NEVER_REPLACED = {".h5": "a run's own file", ".toml": "an experiment's file", ".py": "Python code"}
_NEVER_DATA = (".html", ".pdf", ".tex", ".md", ".pt", ".pth", ".inputs.json")


def inputs_of(config: Mapping[str, Any]) -> Inputs:
    """Return all files and folders that the settings name and that exist."""
    inputs = []
    for key, value in flatten(config).items():
        for text in _possible_paths(key, value):
            # Unlike Path.exists, this is False for an empty text, and for one that is too long to be a path.
            if not os.path.exists(text):  # noqa: PTH110
                continue
            path = Path(text)
            if key == "model.init" and path.is_dir():
                path /= CHECKPOINT
            inputs.append((key, path))
    return inputs


def refuse_to_write_over(folder: Path, inputs: Inputs) -> None:
    """Raise BadInput if an input is among the files that a run in the folder replaces, with or without --overwrite."""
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
    """Raise BadInput if the file that a command's `flag` is about to write holds something that must be kept."""
    if description := _describe_if_precious(file, inputs):
        raise BadInput(f"{flag} would replace {file}, which is {description}. Name a new file.")


def _describe_if_precious(file: Path, inputs: Inputs) -> str | None:
    if not file.exists():
        return None
    if file.is_dir():
        return "a folder"
    if description := _NEVER_REPLACED.get(file.resolve().suffix):
        return description
    for key, path in inputs:
        if _is_read(file, key, path):
            return f"what the run reads as {key}"
    return None


def _is_read(file: Path, key: str, path: Path) -> bool:
    """Return whether a run reads the file through the input that `key` names."""
    if not path.is_dir():
        return path.exists() and file.samefile(path)
    # A folder of data may be the working folder, where last time's page and model lie.
    may_be_data = key == "data.path" and not file.name.endswith(_NEVER_DATA)
    return (may_be_data or key in NAME_OR_FOLDER_KEYS) and _lies_in(file, path)


def _lies_in(path: Path, place: Path) -> bool:
    """Return whether the path is at or below `place`, by its own name or by where it leads as a link."""
    place = place.resolve()
    by_name = path.absolute().parent.resolve() / path.name
    return by_name.is_relative_to(place) or path.resolve().is_relative_to(place)


def _possible_paths(key: str, value: object) -> Iterator[str]:
    """Yield the texts in a setting that may be paths. Among a factory's arguments, any text may be one."""
    if is_reference(key) and isinstance(value, str):
        source, _, _ = value.rpartition(":")
        yield source
    elif names_a_file(key, value) or key in NAME_OR_FOLDER_KEYS or ".args." in key:
        yield from _texts_within(value)


def _texts_within(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _texts_within(item)
    elif isinstance(value, str | bytes | os.PathLike):
        yield os.fsdecode(value)
