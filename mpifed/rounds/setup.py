"""An experiment made ready: its data, its model and the parts of its round."""

from dataclasses import dataclass

from mpifed.algorithms.parts import Part
from mpifed.algorithms.runner import Runner
from mpifed.algorithms.server_optimizers.base import ServerOptimizer
from mpifed.data.federation import Federation
from mpifed.engine.choice import EngineChoice
from mpifed.experiment.schema import Experiment
from mpifed.models.model import Model, Weights
from mpifed.ragged import Array
from mpifed.schedule.factory import Schedule
from mpifed.uploads.aggregator import Aggregator
from mpifed.uploads.stage import Pipeline


@dataclass(frozen=True)
class Setup:
    experiment: Experiment
    federation: Federation
    taught_labels: Array
    model: Model
    initial: Weights
    engine: EngineChoice
    schedule: Schedule
    runner: Runner
    pipeline: Pipeline
    aggregator: Aggregator
    server_optimizer: ServerOptimizer
    memory_bytes: float
    """What a rank may use on its device, for blocks and data."""

    @property
    def room_for_data(self) -> float:
        """Data of more bytes stays on the host, and is streamed."""
        return self.memory_bytes / 2

    @property
    def shared_size(self) -> int:
        """The parameters that are not personal come first."""
        return self.model.layout.shared_sizes[0]

    @property
    def has_client_state(self) -> bool:
        return any(part.client_state for part in self.parts)

    @property
    def parts(self) -> list[Part]:
        return [self.runner, *self.pipeline.stages, self.aggregator]
