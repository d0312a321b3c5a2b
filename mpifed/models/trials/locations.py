"""Where a module and its loss hold values that no state dict has, so that a trial can watch them or swap them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

from torch import Tensor, nn

from mpifed.models.model import Model
from mpifed.models.state.plain_attributes import MOST_VALUES, TORCH_ATTRIBUTES, is_users_object, layers_of
from mpifed.user_code import attributes
from mpifed.user_code.class_state import read_variables
from mpifed.user_code.shared_variables import is_users_module

LOSS_PREFIX = "model.loss."
"""What the names of the loss's attributes start with."""
AttributePath = tuple[Any, ...]
"""An attribute's full name, and the keys that lead to a value within it."""


class Location(NamedTuple):
    """A place that holds a value, as `container[key]`."""

    container: Any
    key: Any

    @property
    def value(self) -> Any:
        return self.container[self.key]

    @property
    def content(self) -> object:
        """The value in a form that can be compared."""
        if isinstance(self.value, list):
            return len(self.value)  # its items have locations of their own
        if isinstance(self.value, nn.Module):
            return attributes.content([entry for entry in self.value.state_dict().values() if _is_readable(entry)])
        return attributes.content(self.value)


def find_locations(module: nn.Module, loss: object = None) -> dict[AttributePath, Location]:
    """Return the locations of plain attributes, of buffers that are not persistent, and of all the loss's buffers."""
    seen = {id(known) for known in chain(module.modules(), module.parameters(), module.buffers(), layers_of(loss))}
    locations: dict[AttributePath, Location] = {}
    for prefix, layer in _prefixed_layers(module):
        locations.update(_locations_in_layer(prefix, layer, seen, with_persistent_buffers=False))
    for prefix, layer in _prefixed_layers(loss, LOSS_PREFIX):
        locations.update(_locations_in_layer(prefix, layer, seen, with_persistent_buffers=True))
    return locations


def find_all_locations(model: Model) -> dict[AttributePath, Location]:
    """Return the model's own locations, and those that it shares with other objects."""
    return find_locations(model.module, model.task.loss) | find_shared_locations(model.module, model.task.loss)


def find_shared_locations(module: nn.Module, loss: object) -> dict[AttributePath, Location]:
    """Return the locations of the class variables and globals that the user's layers read."""
    locations: dict[AttributePath, Location] = {}
    layers = [*module.modules(), *layers_of(loss)]
    seen = {id(layer) for layer in layers}
    for layer_class in dict.fromkeys(type(layer) for layer in layers):
        if is_users_module(layer_class.__module__):
            for name, variable in read_variables(layer_class).items():
                locations.update(_locations_within((name,), Location(*variable), seen))
    return locations


def snapshot_attributes(model: Model) -> attributes.Snapshot:
    """Return what each plain attribute and each buffer of the loss holds, by name and in a form that compares."""
    if not model.may_keep_state:
        return {}
    loss = model.task.loss
    snapshot: attributes.Snapshot = {}
    for prefix, layer in chain(_prefixed_layers(model.module), _prefixed_layers(loss, LOSS_PREFIX)):
        snapshot |= attributes.snapshot(layer, prefix)
    if isinstance(loss, nn.Module):
        snapshot |= {LOSS_PREFIX + name: attributes.content(buffer) for name, buffer in loss.named_buffers()}
    return snapshot


@contextmanager
def swapped_in(replacements: Iterable[tuple[Location, Any]]) -> Iterator[None]:
    """Put those values in their locations for a while."""
    originals = []
    for location, value in replacements:
        originals.append((location, location.value))
        location.container[location.key] = value
    try:
        yield
    finally:
        for location, value in reversed(originals):
            location.container[location.key] = value


def _prefixed_layers(owner: object, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield each layer with what the names of its attributes start with. A function is its own only layer."""
    if not isinstance(owner, nn.Module):
        yield prefix, owner
        return
    for name, layer in owner.named_modules():
        yield (f"{prefix}{name}." if name else prefix), layer


def _locations_in_layer(
    prefix: str, layer: object, seen: set[int], with_persistent_buffers: bool
) -> Iterator[tuple[AttributePath, Location]]:
    members = getattr(layer, "__dict__", {})
    for name in sorted(members.keys() - TORCH_ATTRIBUTES):
        yield from _locations_within((prefix + name,), Location(members, name), seen)
    buffers = members.get("_buffers", {})
    for name, buffer in buffers.items():
        is_wanted = with_persistent_buffers or name in members["_non_persistent_buffers_set"]
        if is_wanted and _is_readable(buffer):
            yield (prefix + name,), Location(buffers, name)


def _locations_within(
    path: AttributePath, location: Location, seen: set[int]
) -> Iterator[tuple[AttributePath, Location]]:
    """Yield a value's location. A dict or a user's object gives those of its items instead, and a list gives both."""
    value = location.value
    if id(value) in seen or not _is_readable(value):
        return
    container: Any
    if isinstance(value, list):
        yield path, location
        container = value
    elif isinstance(value, dict):
        container = value
    elif is_users_object(value):
        container = vars(value)
    else:
        yield path, location
        return

    if 0 < len(container) <= MOST_VALUES:
        seen.add(id(value))
        keys = range(len(container)) if isinstance(container, list) else container
        for key in keys:
            yield from _locations_within((*path, key), Location(container, key), seen)


def _is_readable(value: object) -> bool:
    """Say no for a tensor that has no values yet."""
    return not (isinstance(value, Tensor) and (nn.parameter.is_lazy(value) or value.is_meta))
