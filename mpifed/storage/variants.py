"""What tells runs with the same settings apart: the content of their files, and the user's code."""

import contextlib
import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from mpifed.errors import BadInput, abridged
from mpifed.experiment.keys import ARITHMETIC_KEYS, PATH_KEYS, flatten, is_reference
from mpifed.storage import hdf5
from mpifed.storage.folder import CHECKPOINT
from mpifed.storage.header import Header

_FINGERPRINT_OF = {key: "the data" if key == "data.path" else key for key in PATH_KEYS}
_DIGITS, _MOST_NAMED = 6, 3
MODELS_TENSORS = "the tensors in the model's attributes"
"""A part of the code that each seed may draw anew, like the weights."""


@dataclass(frozen=True)
class Origin:
    """What a run was made from."""

    header: Header
    fingerprints: Mapping[str, str | None]
    modules: Mapping[str, str]
    """The digests of the imported files, for a run whose launches do not record its code."""

    @classmethod
    def of(cls, header: Header, trace: h5py.File) -> "Origin":
        stored = dict(trace.attrs)
        if "code" not in header.launches[-1]:
            beside = Path(trace.filename).with_name(CHECKPOINT)
            with contextlib.suppress(BadInput), hdf5.reading(beside, "checkpoint", "") as checkpoint:
                stored = dict(checkpoint.attrs) | stored
        return cls(header, json.loads(stored.get("fingerprints", "{}")), json.loads(stored.get("sources", "{}")))

    def differences(self, other: "Origin") -> dict[str, str]:
        """What differs from `other`, each with this run's version of it. What either lacks is not compared."""
        files = {
            key.removesuffix(".path"): str(self.fingerprints[name])[:_DIGITS]
            for key, name in _FINGERPRINT_OF.items()
            if _differ(self.fingerprints.get(name), other.fingerprints.get(name))
        }
        return files | self.code_differences(other)

    def code_differences(self, other: "Origin") -> dict[str, str]:
        if all("code" in one.header.launches[-1] for one in (self, other)) or self._is_mixed or other._is_mixed:
            ours, theirs = self._versions(), other._versions()
            names = [name for name in ours | theirs if name != MODELS_TENSORS or self._is_mixed or other._is_mixed]
            return {name: ours.get(name, "none") for name in names if ours.get(name) != theirs.get(name)}
        ours, theirs = (dict(one.modules, code=one.fingerprints.get("code") or "") for one in (self, other))
        return {name: digest[:_DIGITS] for name, digest in ours.items() if _differ(digest, theirs.get(name))}

    @property
    def _is_mixed(self) -> bool:
        return any(launch.get("accepted_changes") for launch in self.header.launches)

    def _versions(self) -> dict[str, str]:
        """Each part of the code with its digest, or with the digests that it had one after another."""
        versions: dict[str, str] = {}
        for launch in self.header.launches:
            code = {name: digest[:_DIGITS] for name, digest in launch.get("code", {}).items()}
            for name in launch.get("accepted_changes", ()):
                before = versions.get(name, "another")
                versions[name] = f"{before} to round {launch['after_round']} then {code.get(name, 'none')}"
            versions = code | versions
        return versions


def comparable_settings(origins: Sequence[Origin]) -> list[dict[str, Any]]:
    """Each run's flat settings, without the seed and without what only says how the run was carried out.

    A file that has only been moved keeps the place where the first run found it.
    """
    settings = [_settings(origin.header) for origin in origins]
    places: dict[tuple[str, str], str] = {}
    references: dict[tuple[str, str], dict[str, Origin]] = {}
    for origin, flat in zip(origins, settings, strict=True):
        for key, value in flat.items():
            if key in PATH_KEYS and (digest := origin.fingerprints.get(_FINGERPRINT_OF[key])):
                flat[key] = places.setdefault((key, digest), value)
            elif is_reference(key) and origin.fingerprints.get("code"):
                known = references.setdefault((key, Path(value).name), {})
                alike = (place for place, first in known.items() if not origin.code_differences(first))
                flat[key] = next(alike, value)
                known.setdefault(flat[key], origin)
    return settings


def variants(origins: Sequence[Origin], settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each run, words for how it differs from others with its case and settings. They are empty if it does not."""
    rivals: dict[str, list[list[int]]] = {}
    for number, (origin, flat) in enumerate(zip(origins, settings, strict=True)):
        groups = rivals.setdefault(json.dumps([origin.header.case, flat], sort_keys=True), [])
        for group in groups:
            if not any(origin.differences(origins[member]) for member in group):
                group.append(number)
                break
        else:
            groups.append([number])
    words = [""] * len(origins)
    for groups in rivals.values():
        for group in groups:
            others = [number for other in groups if other is not group for number in other]
            worded = _worded([origins[number] for number in group], [origins[number] for number in others])
            for number in group:
                words[number] = worded
    return words


def _worded(group: Sequence[Origin], others: Sequence[Origin]) -> str:
    differences: dict[str, str] = {}
    for one, other in itertools.product(group, others):
        differences = one.differences(other) | differences
    return abridged((f"{name}={version}" for name, version in sorted(differences.items())), _MOST_NAMED)


def _differ(digest: str | None, other: str | None) -> bool:
    return bool(digest and other and digest != other)


def _settings(header: Header) -> dict[str, Any]:
    flat = flatten(header.config)
    return {key: value for key, value in flat.items() if key in ARITHMETIC_KEYS or not key.startswith(("run.", "seed"))}
