"""Telling runs with the same settings apart, by the content of their files and by the user's code."""

import contextlib
import itertools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from mpifed.errors import BadInput, abridged
from mpifed.experiment.keys import ARITHMETIC_KEYS, NAME_OR_FILE_KEYS, PATH_KEYS, flatten, is_reference
from mpifed.storage import hdf5
from mpifed.storage.folder import CHECKPOINT
from mpifed.storage.header import Header

MODELS_TENSORS = "the tensors in the model's attributes"
"""A piece of the code that each seed may draw anew, like the weights."""

_FINGERPRINT_NAMES = {key: "the data" if key == "data.path" else key for key in PATH_KEYS + NAME_OR_FILE_KEYS}
_DIGITS_SHOWN = 6
_MOST_DIFFERENCES_NAMED = 3


@dataclass(frozen=True)
class Origin:
    """The settings, files and code that a run was made from."""

    header: Header
    fingerprints: Mapping[str, str | None]
    modules: Mapping[str, str]
    """The digests of the imported files, for an older run whose launches do not record its code."""

    @classmethod
    def of(cls, header: Header, trace: h5py.File) -> "Origin":
        """Return the origin of an open trace. Older runs kept some of it only in their checkpoint."""
        attributes = dict(trace.attrs)
        if not _records_code(header):
            beside = Path(trace.filename).with_name(CHECKPOINT)
            with contextlib.suppress(BadInput), hdf5.reading(beside, "checkpoint", "") as checkpoint:
                attributes = dict(checkpoint.attrs) | attributes
        fingerprints = json.loads(attributes.get("fingerprints", "{}"))
        modules = json.loads(attributes.get("sources", "{}"))
        return cls(header, fingerprints, modules)

    def digest_of(self, key: str) -> str | None:
        """Return the digest of the file that a setting names, if the run has one."""
        return self.fingerprints.get(_FINGERPRINT_NAMES[key]) if key in _FINGERPRINT_NAMES else None

    def differences(self, other: "Origin") -> dict[str, str]:
        """Return the files and the code that differ from `other`'s, each with this run's version of it."""
        files = {}
        for key, name in _FINGERPRINT_NAMES.items():
            digest = self.fingerprints.get(name)
            if _are_known_to_differ(digest, other.fingerprints.get(name)):
                files[key.removesuffix(".path")] = str(digest)[:_DIGITS_SHOWN]
        return files | self.code_differences(other)

    def code_differences(self, other: "Origin") -> dict[str, str]:
        """Return the pieces of code that differ from `other`'s, each with this run's version of it."""
        has_changed_midway = self._has_changed_midway or other._has_changed_midway
        both_record_code = _records_code(self.header) and _records_code(other.header)
        if not (both_record_code or has_changed_midway):
            return self._module_differences(other)
        ours = self._code_versions()
        theirs = other._code_versions()
        differences = {name: ours.get(name, "none") for name in ours | theirs if ours.get(name) != theirs.get(name)}
        if not has_changed_midway:
            differences.pop(MODELS_TENSORS, None)
        return differences

    @property
    def _has_changed_midway(self) -> bool:
        """Whether the run was resumed with other code than it began with."""
        return any(launch.get("accepted_changes") for launch in self.header.launches)

    def _code_versions(self) -> dict[str, str]:
        """Return each piece of the code with its digest, or with the digests that it had one after another."""
        versions: dict[str, str] = {}
        for launch in self.header.launches:
            digests = {name: digest[:_DIGITS_SHOWN] for name, digest in launch.get("code", {}).items()}
            for name in launch.get("accepted_changes", ()):
                before = versions.get(name, "another")
                versions[name] = f"{before} to round {launch['after_round']} then {digests.get(name, 'none')}"
            versions = digests | versions
        return versions

    def _module_differences(self, other: "Origin") -> dict[str, str]:
        theirs = other._module_digests()
        return {
            name: digest[:_DIGITS_SHOWN]
            for name, digest in self._module_digests().items()
            if _are_known_to_differ(digest, theirs.get(name))
        }

    def _module_digests(self) -> dict[str, str]:
        return {**self.modules, "code": self.fingerprints.get("code") or ""}


def comparable_settings(origins: Sequence[Origin]) -> list[dict[str, Any]]:
    """Return each run's flat settings, without the seed and without what only says how the run was carried out.

    A file that has only been moved keeps the place where the first run found it.
    """
    first_places = _FirstPlaces()
    return [
        {key: first_places.of(key, value, origin) for key, value in _settings_that_matter(origin.header).items()}
        for origin in origins
    ]


class _FirstPlaces:
    """Remembers where each file and each piece of code was first seen."""

    def __init__(self) -> None:
        self._files: dict[tuple[str, str], str] = {}
        self._code: dict[tuple[str, str], dict[str, Origin]] = defaultdict(dict)

    def of(self, key: str, value: Any, origin: Origin) -> Any:
        """Return the first path or reference with the same content as this setting's. Any other setting stays."""
        digest = origin.digest_of(key)
        if digest:
            return self._files.setdefault((key, digest), value)
        if is_reference(key) and value and origin.fingerprints.get("code"):
            return self._of_code(key, value, origin)
        return value

    def _of_code(self, key: str, reference: str, origin: Origin) -> str:
        namesakes = self._code[key, Path(reference).name]
        for first_reference, first_origin in namesakes.items():
            if not origin.code_differences(first_origin):
                return first_reference
        namesakes.setdefault(reference, origin)
        return reference


def variants(origins: Sequence[Origin], settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return words for how each run differs from others with its case and settings. They are empty if it does not."""
    runs_by_settings = defaultdict(list)
    for run, (origin, flat) in enumerate(zip(origins, settings, strict=True)):
        runs_by_settings[json.dumps([origin.header.case, flat], sort_keys=True)].append(run)

    labels = [""] * len(origins)
    for runs in runs_by_settings.values():
        groups = _groups_of_one_origin(runs, origins)
        for group in groups:
            members = [origins[run] for run in group]
            others = [origins[run] for other in groups if other is not group for run in other]
            label = _describe_differences(members, others)
            for run in group:
                labels[run] = label
    return labels


def _groups_of_one_origin(runs: Sequence[int], origins: Sequence[Origin]) -> list[list[int]]:
    """Put each run into the first group in which it differs from no member."""
    groups: list[list[int]] = []
    for run in runs:
        for group in groups:
            if not any(origins[run].differences(origins[member]) for member in group):
                group.append(run)
                break
        else:
            groups.append([run])
    return groups


def _describe_differences(members: Sequence[Origin], others: Sequence[Origin]) -> str:
    differences: dict[str, str] = {}
    for member, other in itertools.product(members, others):
        differences = member.differences(other) | differences
    words = [f"{name}={version}" for name, version in sorted(differences.items())]
    return abridged(words, _MOST_DIFFERENCES_NAMED)


def _are_known_to_differ(digest: str | None, other: str | None) -> bool:
    """Return whether both digests exist and differ. What either run lacks is not compared."""
    return bool(digest and other and digest != other)


def _records_code(header: Header) -> bool:
    return "code" in header.launches[-1]


def _settings_that_matter(header: Header) -> dict[str, Any]:
    flat = flatten(header.config)
    return {key: value for key, value in flat.items() if key in ARITHMETIC_KEYS or not key.startswith(("run.", "seed"))}
