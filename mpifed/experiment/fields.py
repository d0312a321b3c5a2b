"""What the sections of an experiment are built from."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

MAX_CLIENTS = 10_000_000
MAX_STEPS = 10_000_000

Count = Annotated[int, Field(ge=1, le=10**9)]
Clients = Annotated[int, Field(ge=1, le=MAX_CLIENTS)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


BY_KIND = Field(discriminator="kind")
"""For a union of sections, among which the key `kind` chooses."""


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


def with_default_kind(classes: Sequence[type[Section]], table: Any) -> Any:
    kinds = kinds_of(classes)
    return {"kind": next(iter(kinds)), **table} if kinds and isinstance(table, Mapping) else table


def changed_keys(section: Section) -> list[str]:
    """The keys, `kind` aside, that are not at their defaults."""
    fields = type(section).model_fields
    return [key for key, field in fields.items() if key != "kind" and getattr(section, key) != field.default]
