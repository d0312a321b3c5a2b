"""What the sections of an experiment are built from, and how their mistakes are worded."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from mpifed.errors import BadInput, abridged, suggestion

MAX_CLIENTS = 10_000_000
MAX_STEPS = 10_000_000

Count = Annotated[int, Field(ge=1, le=10**9)]
Clients = Annotated[int, Field(ge=1, le=MAX_CLIENTS)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


def absolute(path: str, folder: Path) -> str:
    return os.path.normpath(folder / os.path.expanduser(os.path.expandvars(path)))  # noqa: PTH111


def absolute_reference(reference: str, folder: Path) -> str:
    source, _, name = reference.rpartition(":")
    return f"{absolute(source, folder)}:{name}" if source.endswith(".py") else reference


def checked_reference(reference: str) -> str:
    if not all(reference.rpartition(":")):
        raise ValueError('should be "package.module:name" or "file.py:name"')
    return absolute_reference(reference, Path.cwd())


FilePath = Annotated[str, Field(min_length=1), AfterValidator(lambda path: absolute(path, Path.cwd()))]
Reference = Annotated[str, AfterValidator(checked_reference)]


def setting(description: str, default: Any = ...) -> Any:
    """A key with its line in the manual. Without a default it is required."""
    return Field(default, description=description)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)


class UserCode(Section):
    factory: Reference = setting('`"package.module:name"` or `"file.py:name"`')
    args: dict[str, Any] = setting("Passed to the factory as keywords", {})


def kinds_of(classes: Sequence[type[Section]]) -> dict[str, type[Section]]:
    """Each `kind` with its class, the default first. A section without kinds has none."""
    return {
        kind: section
        for section in classes
        if "kind" in section.model_fields
        for kind in get_args(section.model_fields["kind"].annotation)
    }


def build_section(name: str, classes: Sequence[type[Section]], table: Any) -> Section:
    """Check `table` against the class that its `kind` chooses."""
    if isinstance(table, Section) and type(table) in classes:
        return table
    if not isinstance(table, Mapping):
        raise BadInput(f"{name} is {table!r}, but should be a table. Set its keys, as in {name}.KEY=VALUE.")
    section, kinds = classes[0], kinds_of(classes)
    if kinds:
        kind = table.get("kind", next(iter(kinds)))
        if not isinstance(kind, str) or kind not in kinds:
            raise BadInput(f"{name}.kind cannot be {kind!r}. {suggestion(str(kind), kinds)}")
        section, table = kinds[kind], {**table, "kind": kind}
    if unknown := [key for key in table if key not in section.model_fields]:
        raise _unknown_key(name, unknown[0], section, kinds, table.get("kind"))
    try:
        return section.model_validate(table)
    except ValidationError as error:
        raise explained(error.errors()[0], f"{name}.", section) from None


def _unknown_key(
    name: str, key: str, section: type[Section], kinds: Mapping[str, type[Section]], kind: object
) -> BadInput:
    if owners := [other for other, owner in kinds.items() if key in owner.model_fields]:
        return BadInput(
            f"{name}.{key} means nothing when {name}.kind is {kind}. "
            f"Remove it, or use a kind that has it: {abridged(owners)}."
        )
    hint = suggestion(str(key), section.model_fields).replace("mean ", f"mean {name}.")
    return BadInput(f"{name}.{key} is not a known key. {hint}")


def explained(error: ErrorDetails, prefix: str, section: type[Section]) -> BadInput:
    field = str(error["loc"][0])
    key = prefix + field + "".join(f"[{part}]" for part in error["loc"][1:] if isinstance(part, int))
    meaning = section.model_fields[field].description
    if error["type"] == "missing":
        return BadInput(f"{key} is required. Set it: {meaning}.")
    rule = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    rule = rule if rule.startswith("should") else rule[0].lower() + rule[1:]
    return BadInput(f"{key} is {repr(error['input'])[:60]}, but {rule}.")
