"""pydantic's errors, worded in the experiment file's own terms."""

import types
from collections.abc import Sequence
from typing import get_args

from pydantic_core import ErrorDetails

from mpifed.errors import BadInput, abridged, suggestion
from mpifed.experiment.fields import Section, kinds_of


def table_mistake(name: str, classes: Sequence[type[Section]], errors: Sequence[ErrorDetails]) -> BadInput:
    """For the table `name`, which is one of `classes`. The errors' places start within it."""
    # A mistyped key also shows as a missing one, and is the better message.
    error, kinds = min(errors, key=lambda error: error["type"] != "extra_forbidden"), kinds_of(classes)
    place, given = error["loc"], error["input"]
    if error["type"] == "union_tag_invalid":
        return BadInput(f"{name}.kind cannot be {given['kind']!r}. {suggestion(str(given['kind']), kinds)}")
    if len(place) <= bool(kinds):
        return BadInput(f"{name} is {given!r}, but should be a table. Set its keys, as in {name}.KEY=VALUE.")
    section, within = (kinds[str(place[0])], place[1:]) if kinds else (classes[0], place)
    if (key := str(within[0])) in section.model_fields:
        match get_args(section.model_fields[key].annotation):
            case (type() as inner, types.NoneType) if issubclass(inner, Section) and len(within) > 1:
                return table_mistake(f"{name}.{key}", (inner,), [error | {"loc": within[1:]}])
        return value_mistake(f"{name}.", section, error | {"loc": within})
    if owners := [kind for kind, owner in kinds.items() if key in owner.model_fields]:
        return BadInput(
            f"{name}.{key} means nothing when {name}.kind is {place[0]}. "
            f"Remove it, or use a kind that has it: {abridged(owners)}."
        )
    hint = suggestion(key, section.model_fields).replace("mean ", f"mean {name}.")
    return BadInput(f"{name}.{key} is not a known key. {hint}")


def value_mistake(prefix: str, section: type[Section], error: ErrorDetails) -> BadInput:
    field = str(error["loc"][0])
    key = prefix + field + "".join(f"[{part}]" for part in error["loc"][1:] if isinstance(part, int))
    if error["type"] == "missing":
        return BadInput(f"{key} is required. Set it: {section.model_fields[field].description}.")
    rule = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    rule = rule if rule.startswith("should") else rule[0].lower() + rule[1:]
    return BadInput(f"{key} is {repr(error['input'])[:60]}, but {rule}.")
