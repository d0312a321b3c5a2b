"""Settings as dotted keys, such as `local.lr`: listing them, and comparing two experiments."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

PATH_KEYS = ("data.path", "model.init", "clock.devices", "clock.availability")
NAME_OR_FOLDER_KEYS = ("model.name", "data.tokenizer")
NAME_OR_FILE_KEYS = ("topology.graph",)
ARITHMETIC_KEYS = ("run.dtype", "run.precision")
_REFERENCE_KEYS = (
    "data.factory",
    "data.transform",
    "model.factory",
    "model.loss",
    "algorithm.factory",
    "cohort.factory",
    "compression.factory",
    "aggregator.factory",
)


def is_reference(key: str) -> bool:
    """Return whether a key names a user's code."""
    return key in _REFERENCE_KEYS or key.startswith("model.metrics.")


def looks_like_a_path(text: str) -> bool:
    """Return whether the value of one of `NAME_OR_FILE_KEYS` is a file. A name has none of a path's marks."""
    return any(mark in text for mark in "./$")


def names_a_file(key: str, value: Any) -> bool:
    """Return whether a setting is the path of an input, whose content has a fingerprint."""
    return key in PATH_KEYS or (key in NAME_OR_FILE_KEYS and isinstance(value, str) and looks_like_a_path(value))


def _is_folder(key: str, value: Any) -> bool:
    return key in NAME_OR_FOLDER_KEYS and isinstance(value, str) and PurePath(value).is_absolute()


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings by their dotted keys."""
    flat = {}
    for key, value in table.items():
        # A factory's argument is the user's own, and an empty table of them or of metrics clears it.
        is_leaf = prefix.endswith(".args.") or (f".{key}".endswith((".args", ".metrics")) and value == {})
        if isinstance(value, Mapping) and not is_leaf:
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def differing_keys(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the keys of flat `configs` that do not have one value in all of them."""
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if any(config.get(key) != configs[0].get(key) for config in configs)]


def defining_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flat settings that make a run what it is. The others may change when it resumes."""
    defining = {}
    for key, value in flatten(config).items():
        if value == {} or _may_change(key):
            continue
        # A file may move, since its content has a fingerprint.
        if names_a_file(key, value):
            defining[key] = "a file"
        elif (is_reference(key) and value is not None) or _is_folder(key, value):
            defining[key] = PurePath(value).name
        else:
            defining[key] = value
    return defining


def _may_change(key: str) -> bool:
    if key in ARITHMETIC_KEYS:
        return False
    return key in ("rounds", "data.download", "clock.real_time", *PATH_KEYS) or key.startswith(("run.", "stop."))
