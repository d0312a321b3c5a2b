"""The `[topology]` section: who sends models to whom. Its kinds are in topologies/."""

from typing import ClassVar

from mpifed.experiment.fields import Section


class TopologySettings(Section):
    """The base of each topology's `Settings`."""

    kind: str

    default_weights: ClassVar[str | None] = None
    """What `algorithm.weights` is if the experiment leaves it out, in place of that key's own default."""
