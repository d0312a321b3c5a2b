"""The interface between the round and `[capacity]`."""

from collections.abc import Callable, Sequence

from mpifed.capacity.portion import Portion
from mpifed.engine.base import Engine
from mpifed.engine.choice import EngineChoice
from mpifed.engine.loader import BatchLoader
from mpifed.ragged import Array
from mpifed.schedule.levels import LevelOffer
from mpifed.uploads.aggregator import Aggregator
from mpifed.uploads.stage import Pipeline

Engines = Callable[[Sequence[Portion]], Engine]
"""Given the portions of a block's rows, which have one width, it returns the engine that computes with just those."""


class Capacity:
    """How much of the model each job holds. By itself it gives all of it, and a subclass overrides what differs."""

    levels: tuple[float, ...] = ()
    """The widths on offer, the widest first."""
    masks_labels = False
    """Whether a client trains only the classes of its stored labels."""

    def pipeline(self, usual: Pipeline) -> Pipeline:
        """Return the stages of an upload, given those of the whole model's."""
        return usual

    def offer(self, pipeline: Pipeline, model_bytes: int) -> LevelOffer | None:
        """Return the levels with their prices, given the whole model's pipeline and download."""
        return None

    def aggregator(self, usual: Aggregator) -> Aggregator:
        """Return what combines the updates, given what would combine whole ones."""
        return usual

    def engine_choice(self, usual: EngineChoice) -> EngineChoice:
        """Return the run's engine, given that which suits the whole model."""
        return usual

    def engines(self, whole: Engine, name: str, loader: BatchLoader) -> Engines:
        """Return a rank's engines, given that of the whole model and its `run.engine`."""
        return lambda portions: whole

    def portions(self, jobs: Array) -> Sequence[Portion]:
        """Return what each job holds, or nothing if all hold the whole model."""
        return ()

    def work(self, jobs: Array, samples: Array) -> Array:
        """Return how many samples of the whole model are as much work as each job's `samples`."""
        return samples
