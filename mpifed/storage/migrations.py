"""Checkpoints of earlier format versions, as the present one would hold them. Files are never rewritten."""

import json
import re
from collections.abc import Mapping
from typing import Any

_RENAMED_SINCE_1 = {"real": "floats", "whole": "integers"}
_CLIENT_STATE_SINCE_1 = {"_real_buffers": "buffers.floats", "_whole_buffers": "buffers.integers"}


def current_attributes(stored: Mapping[str, Any]) -> dict[str, Any]:
    attributes = dict(stored)
    if attributes["format_version"] == 1:
        # It left out the fingerprint of a file that the experiment did not name.
        unnamed = dict.fromkeys(("model.init", "clock.devices", "clock.availability"))
        attributes["fingerprints"] = json.dumps(unnamed | json.loads(attributes["fingerprints"]))
        attributes["module"] = json.dumps({"versions": {}, "extra_state": {}, "lost": []})
        attributes |= {"sources": "{}", "encoding": "{}", "places": "{}", "adapter": "null"}
    return {"samples": "{}"} | attributes


def current_path(path: str, version: int) -> str:
    if version == 1 and (found := re.fullmatch(r"(buffers|older/\d+)/(real|whole)", path)):
        return f"{found[1]}/{_RENAMED_SINCE_1[found[2]]}"
    return path


def current_state_name(name: str, version: int) -> str:
    return _CLIENT_STATE_SINCE_1.get(name, name) if version == 1 else name
