"""What a user's factory draws at random, and so would not build again for an export or under another seed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor, nn

from mpifed.models.state.frozen import checksums
from mpifed.models.trials.locations import AttributePath, Location, find_locations
from mpifed.randomness import Purpose, derive, seeded_globally
from mpifed.user_code import attributes

_MAY_HOLD_DRAWS = (Tensor, np.ndarray, list, nn.Module)
"""A module with none of these outside its state dict is not built a second time."""


@dataclass(frozen=True)
class SeedDependence:
    """What differs between the modules that a factory builds under two seeds, and is in no checkpoint."""

    frozen: frozenset[str] = frozenset()
    """The frozen parameters that differ, if those are not sent."""
    other_values: dict[AttributePath, Any] = field(default_factory=dict)
    """The values outside the state dict that differ, as the other seed gives them."""


def build_with_two_seeds(build: Callable[[], nn.Module], seed: int, send: str) -> tuple[nn.Module, SeedDependence]:
    """Build the module, and compare it with one of another seed if its export may leave anything out."""
    if send == "all":
        module = build()
        locations = find_locations(module)
        if not any(isinstance(location.value, _MAY_HOLD_DRAWS) for location in locations.values()):
            return module, SeedDependence()
        _, other_locations = _build_with_other_seed(build, seed)
        return module, SeedDependence(other_values=_differing_values(locations, other_locations))

    # The other module comes first and is freed, so that a large base is never held twice.
    other_checksums, other_locations = _build_with_other_seed(build, seed)
    module = build()
    frozen = frozenset(attributes.changed(other_checksums, checksums(module)))
    return module, SeedDependence(frozen, _differing_values(find_locations(module), other_locations))


def _build_with_other_seed(
    build: Callable[[], nn.Module], seed: int
) -> tuple[attributes.Snapshot, dict[AttributePath, Location]]:
    """Return the checksums of that module's frozen parameters, and its values outside the state dict."""
    with seeded_globally(derive(seed, Purpose.MODEL, 1)):
        module = build()
    # Each value moves to a container of its own, so that nothing keeps the rest of the module alive.
    detached = {path: Location([location.value], 0) for path, location in find_locations(module).items()}
    return checksums(module), detached


def _differing_values(
    ours: Mapping[AttributePath, Location], others: Mapping[AttributePath, Location]
) -> dict[AttributePath, Any]:
    return {path: other.value for path, other in others.items() if path in ours and other.content != ours[path].content}
