"""The user's code that an experiment uses, and digests of it that ignore comments and layout."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from mpifed.experiment.keys import is_reference
from mpifed.resuming.digests import sha256_of
from mpifed.resuming.passed_code.collector import CodeCollector
from mpifed.user_code.references import files_of, lent, resolve
from mpifed.user_code.source_code import digest_of_file

_DIGEST_DIGITS = 16


@dataclass(frozen=True)
class UsedCode:
    """The files that an experiment's references name or import, and what its passed objects reach."""

    files: dict[Path, str]
    """Each file with the name of its module."""
    descriptions: dict[str, list[object]]
    """Each function, class and variable that a passed object reaches, by its name."""

    def digests(self) -> dict[str, str]:
        """Return a digest for each name. A file goes by its name without its folder, so that it may be moved."""
        namesakes: dict[str, set[str]] = defaultdict(set)
        for name, descriptions in self.descriptions.items():
            namesakes[name] |= {sha256_of([repr(description).encode()]) for description in descriptions}
        for file in self.files:
            name = f"{file.parent.name}/{file.name}" if file.stem == "__init__" else file.name
            namesakes[name].add(digest_of_file(file))
        return {
            name: sha256_of(digest.encode() for digest in sorted(digests))[:_DIGEST_DIGITS]
            for name, digests in namesakes.items()
        }


def find_used_code(settings: Mapping[str, Any]) -> UsedCode:
    """Return the code behind flattened settings. The first walk finds the functions, and so what they read."""
    first_walk = CodeCollector(settings["seed"])
    _collect(settings, first_walk)
    return _collect(settings, CodeCollector(settings["seed"], first_walk.usage))


def is_passed(reference: str) -> bool:
    """Return whether a reference stands for an object of the caller's, and not for a name in a file."""
    return reference in lent() or reference.startswith("__main__:")


def _collect(settings: Mapping[str, Any], collector: CodeCollector) -> UsedCode:
    files: dict[Path, str] = {}
    for key, value in settings.items():
        if _belongs_to_factory("data", key):
            continue  # the data that it gives has a digest
        if value is None:
            continue
        counts_weights = not _belongs_to_factory("model", key)
        if is_reference(key) and is_passed(value):
            collector.add(key, resolve(value), counts_weights)
        elif is_reference(key) and ":" in value:
            files |= files_of(value)
        elif ".args." in key and not _is_stored_in_full(value):
            collector.add(key, value, counts_weights)
    return UsedCode(files | collector.files, collector.descriptions)


def _belongs_to_factory(section: str, key: str) -> bool:
    return key == f"{section}.factory" or key.startswith(f"{section}.args.")


def _is_stored_in_full(value: object) -> bool:
    """Return whether the settings that a run stores say all about a value."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return all(map(_is_stored_in_full, value))
    return isinstance(value, bool | int | float | str | PurePath | None) or hasattr(value, "tolist")
