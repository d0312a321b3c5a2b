"""The `[capacity]` section: how much of the model each client trains. Its kinds are in capacity/kinds/."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from mpifed.experiment.fields import Positive, Section, setting
from mpifed.experiment.traits import Trait, Traits

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

Width = Annotated[float, Field(gt=0, le=1)]


def level_name(level: float) -> str:
    """Return a level as columns and messages spell it, such as 1 or 0.25."""
    return f"{level:g}"


def _checked_assignment(value: Any) -> Any:
    """One message stands for all forms, where pydantic would give one for each."""
    if value in ("speed", "random", "fit"):
        return value
    if isinstance(value, list) and value and all(type(width) in (int, float) and 0 < width <= 1 for width in value):
        return value
    raise ValueError("should be speed, random, fit, or a list with each client's width, above 0 and up to 1")


class CapacitySettings(Section):
    """The base of each kind's `Settings`."""

    kind: str


class LevelSettings(CapacitySettings):
    """The keys of every kind that gives some clients less than the whole model."""

    levels: list[Width] = setting("The widths on offer, such as `[1, 0.5, 0.25]`; under `lora`, shares of the rank", [])
    assign: Annotated[Literal["speed", "random", "fit"] | list[float], BeforeValidator(_checked_assignment)] = setting(
        "`speed`, `random` for each job, `fit`, or a list with each client's width", "speed"
    )
    seconds: Positive | None = setting("Under `fit`, a job has the widest level that ends within this time", None)

    traits: ClassVar[Traits] = (Trait.NARROWS, Trait.FITS_WIDTHS.where("assign", "fit"))

    @property
    def widest_first(self) -> tuple[float, ...]:
        """The levels, which a list of widths implies if the experiment names none."""
        listed = self.assign if isinstance(self.assign, list) else []
        return tuple(sorted(set(self.levels or listed), reverse=True))

    def problems(self, experiment: "Sections") -> Iterator[str]:
        levels = self.widest_first
        if not levels:
            yield f"capacity.kind = {self.kind} needs capacity.levels. Set it to widths such as [1, 0.5, 0.25]."
        if len(set(map(level_name, levels))) < max(len(levels), len(self.levels)):
            yield "[capacity] has a level twice, or two that agree in six digits. Keep one of them."
        if isinstance(self.assign, list) and (unknown := set(self.assign) - set(levels)):
            yield f"capacity.assign has the width {max(unknown):g}, and capacity.levels has not. Remove the second."
        if self.assign == "fit" and self.seconds is None:
            yield "capacity.assign = fit needs a time to fit into. Set capacity.seconds."
        if self.assign != "fit" and self.seconds is not None:
            yield "capacity.seconds is only for capacity.assign = fit. Set that, or remove it."
