"""Reading checkpoints of earlier format versions as the present one would hold them. No file is ever rewritten."""

import json
import re
from collections.abc import Mapping
from typing import Any

_BUFFER_NAMES_OF_VERSION_1 = {"real": "floats", "whole": "integers"}
_STATE_NAMES_OF_VERSION_1 = {"_real_buffers": "buffers.floats", "_whole_buffers": "buffers.integers"}
_LACKING_IN_VERSION_1 = {
    "module": json.dumps({"versions": {}, "extra_state": {}, "lost": []}),
    "sources": "{}",
    "encoding": "{}",
    "places": "{}",
    "adapter": "null",
}
_FILE_KEYS_OF_VERSION_1 = ("model.init", "clock.devices", "clock.availability")


def current_attributes(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's attributes, with empty values for those that its version lacked."""
    attributes = {"samples": "{}", **stored}
    if attributes["format_version"] == 1:
        attributes |= _LACKING_IN_VERSION_1
        # That version left out the fingerprint of a file that the experiment did not name.
        fingerprints = dict.fromkeys(_FILE_KEYS_OF_VERSION_1) | json.loads(attributes["fingerprints"])
        attributes["fingerprints"] = json.dumps(fingerprints)
    return attributes


def current_path(path: str, version: int) -> str:
    """Return today's path of an array that a checkpoint of that version holds."""
    if version != 1:
        return path
    old_buffers = re.fullmatch(r"(buffers|older/\d+)/(real|whole)", path)
    if not old_buffers:
        return path
    group, name = old_buffers.groups()
    return f"{group}/{_BUFFER_NAMES_OF_VERSION_1[name]}"


def current_state_name(name: str, version: int) -> str:
    """Return today's name of some client state that a checkpoint of that version holds."""
    return _STATE_NAMES_OF_VERSION_1.get(name, name) if version == 1 else name
