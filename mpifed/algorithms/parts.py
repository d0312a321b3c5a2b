"""What the parts of a round declare. Checkpoints and traces follow from it, so the round knows no part by name."""

from collections.abc import Mapping
from types import MappingProxyType

from torch import Tensor

from mpifed.storage.columns import Column


class Part:
    """A stage or an aggregator starts its names with its section, as in `compression.error`."""

    client_state: tuple[str, ...] = ()
    """What it returns in `Update.state`."""
    summed: tuple[str, ...] = ()
    """What it returns in `Update.sums`. Each is added to the server state of that name."""
    columns: Mapping[str, Column] = MappingProxyType({})
    """Of /rounds."""

    def initial_server_state(self, parameters: Tensor) -> dict[str, Tensor]:
        return {}

    def row(self, server: Mapping[str, Tensor]) -> dict[str, float]:
        """The values of `columns`, after the server's step."""
        return {}
