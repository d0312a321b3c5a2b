"""Checking a table of settings, with pydantic's errors worded in the experiment file's own terms."""

import types
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from mpifed.errors import BadInput, abridged, suggestion
from mpifed.experiment.fields import Section

S = TypeVar("S", bound=Section)


def checked_table(name: str, section: type[S], table: Any) -> S:
    """Return the table `name` as that section, or raise BadInput for its first mistake."""
    if not isinstance(table, Mapping | section):
        raise _not_a_table(name, table)
    try:
        return section.model_validate(table)
    except ValidationError as failure:
        raise _table_mistake(name, section, failure.errors()) from None


def checked_kind(name: str, kinds: Mapping[str, type[S]], table: Any) -> S:
    """Return the table `name` as the section that its key `kind` chooses. The first kind is the default."""
    if isinstance(table, Section):
        table = table.model_dump(exclude_unset=True)
    if not isinstance(table, Mapping):
        raise _not_a_table(name, table)
    table = {"kind": next(iter(kinds)), **table}
    kind = table["kind"]
    if kind not in list(kinds):
        raise BadInput(f"{name}.kind cannot be {kind!r}. {suggestion(str(kind), kinds)}")
    for key in table:
        if key not in kinds[kind].model_fields:
            _refuse_key_of_other_kinds(name, key, kind, kinds)
    return checked_table(name, kinds[kind], table)


def value_mistake(prefix: str, section: type[Section], error: ErrorDetails) -> BadInput:
    field, *within = error["loc"]
    key = f"{prefix}{field}" + "".join(f"[{place}]" for place in within if isinstance(place, int))
    if error["type"] == "missing":
        return BadInput(f"{key} is required. Set it: {section.model_fields[str(field)].description}.")
    rule = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return BadInput(f"{key} is {repr(error['input'])[:60]}, but {rule[0].lower()}{rule[1:]}.")


def _refuse_key_of_other_kinds(name: str, key: str, kind: str, kinds: Mapping[str, type[Section]]) -> None:
    owners = [other for other, section in kinds.items() if key in section.model_fields]
    if owners:
        raise BadInput(
            f"{name}.{key} means nothing when {name}.kind is {kind}. "
            f"Remove it, or use a kind that has it: {abridged(owners)}."
        )


def _table_mistake(name: str, section: type[Section], errors: Sequence[ErrorDetails]) -> BadInput:
    # A mistyped key also shows as a missing one, and is the better message.
    error = min(errors, key=lambda error: error["type"] != "extra_forbidden")
    if not error["loc"]:
        return _not_a_table(name, error["input"])
    key = str(error["loc"][0])
    if key not in section.model_fields:
        return BadInput(f"{name}.{key} is not a known key. {suggestion(key, section.model_fields, f'{name}.')}")
    match get_args(section.model_fields[key].annotation):
        case (type() as inner, types.NoneType) if issubclass(inner, Section) and len(error["loc"]) > 1:
            return _table_mistake(f"{name}.{key}", inner, [error | {"loc": error["loc"][1:]}])
    return value_mistake(f"{name}.", section, error)


def _not_a_table(name: str, given: object) -> BadInput:
    return BadInput(f"{name} is {given!r}, but should be a table. Set its keys, as in {name}.KEY=VALUE.")
