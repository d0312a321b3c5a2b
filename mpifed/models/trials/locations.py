"""Where a module and its loss hold values that no state dict has, so that a trial can put others there."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

from torch import Tensor, nn

from mpifed.models.state.plain_attributes import MOST_VALUES, OF_EVERY_MODULE, is_record, layers_of
from mpifed.user_code import attributes

OF_THE_LOSS = "model.loss."
Path = tuple[Any, ...]
"""An attribute's full name, and the keys that lead to a value within it."""


class Place(NamedTuple):
    holder: Any
    key: Any

    @property
    def value(self) -> Any:
        return self.holder[self.key]

    @property
    def content(self) -> object:
        """In a form that can be compared. A list's items have places of their own."""
        if isinstance(self.value, list):
            return len(self.value)
        if isinstance(self.value, nn.Module):
            return attributes.content([one for one in self.value.state_dict().values() if _is_readable(one)])
        return attributes.content(self.value)


def places_of(module: nn.Module, loss: object = None) -> dict[Path, Place]:
    """Those of plain attributes, of buffers that are not persistent, and of all the loss's buffers."""
    seen = set(map(id, chain(module.modules(), module.parameters(), module.buffers(), layers_of(loss))))
    found: dict[Path, Place] = {}
    losses = loss.named_modules() if isinstance(loss, nn.Module) else [("", loss)]
    for prefix, layers in (("", module.named_modules()), (OF_THE_LOSS, losses)):
        for layer_name, layer in layers:
            start = prefix + (layer_name and f"{layer_name}.")
            plain = getattr(layer, "__dict__", {})
            for name in sorted(plain.keys() - OF_EVERY_MODULE):
                found.update(_within((start + name,), Place(plain, name), seen))
            for name, buffer in plain.get("_buffers", {}).items():
                if (prefix or name in plain["_non_persistent_buffers_set"]) and _is_readable(buffer):
                    found[start + name,] = Place(plain["_buffers"], name)
    return found


@contextmanager
def holding(values: Iterable[tuple[Place, Any]]) -> Iterator[None]:
    """Put those values in their places for a while."""
    originals = []
    for place, value in values:
        originals.append((place, place.value))
        place.holder[place.key] = value
    try:
        yield
    finally:
        for place, value in reversed(originals):
            place.holder[place.key] = value


def _within(path: Path, place: Place, seen: set[int]) -> Iterator[tuple[Path, Place]]:
    value = place.value
    if id(value) in seen or not _is_readable(value):
        return
    is_own_object = is_record(type(value)) and hasattr(value, "__dict__")  # type: ignore[arg-type]
    if isinstance(value, list) or not (isinstance(value, dict) or is_own_object):
        yield path, place
    holder = value if isinstance(value, dict | list) else vars(value) if is_own_object else ()
    if 0 < len(holder) <= MOST_VALUES:
        seen.add(id(value))
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield from _within((*path, key), Place(holder, key), seen)


def _is_readable(value: object) -> bool:
    return not (isinstance(value, Tensor) and (nn.parameter.is_lazy(value) or value.is_meta))
