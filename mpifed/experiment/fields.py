"""What the sections of an experiment are built from."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from mpifed.experiment.traits import Causes, Trait, Traits, with_consequences

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

MAX_CLIENTS = 10_000_000
MAX_STEPS = 10_000_000

Count = Annotated[int, Field(ge=1, le=10**9)]
WholeNumber = Annotated[int, Field(ge=0, le=10**9)]
Clients = Annotated[int, Field(ge=1, le=MAX_CLIENTS)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]


def absolute(path: str, folder: Path) -> str:
    """Resolve a path from that folder, with `~` and variables expanded."""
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
    """Declare a key, with its line in the manual. Without a default it is required."""
    return Field(default, description=description)


class Section(BaseModel):
    """One table of an experiment file. A part's nested `Settings` class is one of these."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    traits: ClassVar[Traits] = ()
    """What a class adds to the traits of its bases."""

    @classmethod
    def declared_traits(cls) -> Traits:
        """Return the `traits` of the class and its bases, with their consequences."""
        return with_consequences(tuple(trait for base in cls.__mro__ for trait in vars(base).get("traits", ())))

    @classmethod
    def all_traits(cls) -> Traits:
        return cls.declared_traits()

    def causes(self, name: str) -> Causes:
        """Return the traits that these settings have, as the section `name`, with the setting that brings each."""
        return self.causes_among(self.all_traits(), name)

    def causes_among(self, traits: Traits, name: str) -> Causes:
        """Do what `causes` does, for some of the class's traits."""
        causes: Causes = {}
        for declared in traits:
            if isinstance(declared, Trait):
                causes.setdefault(declared, f"{name}.kind = {vars(self)['kind']}")
                continue
            value = getattr(self, declared.key)
            if declared.holds(value):
                causes.setdefault(declared.trait, _worded(f"{name}.{declared.key}", value))
        return causes

    def problems(self, experiment: "Sections") -> Iterator[str]:
        """Yield a message for each demand of this part that the settings do not meet.

        A demand is on keys. What depends on another part's kind is a conflict of traits.
        """
        yield from ()


def _worded(key: str, value: object) -> str:
    """Name a setting in a message. A number or `true` goes without saying."""
    if isinstance(value, str):
        return f"{key} = {value}"
    return f"{key} = false" if value is False else key


class UserCode(Section):
    """The keys of every `python` kind."""

    factory: Reference = setting('`"package.module:name"` or `"file.py:name"`')
    args: dict[str, Any] = setting("Passed to the factory as keywords", {})


def changed_keys(section: Section) -> list[str]:
    """Return the keys, `kind` aside, that are not at their defaults."""
    fields = type(section).model_fields
    return [key for key, field in fields.items() if key != "kind" and getattr(section, key) != field.default]
