"""An experiment made ready to run: its data, its model and the parts of its round."""

from dataclasses import dataclass

from mpifed.algorithms.parts import Part
from mpifed.algorithms.runner import Runner
from mpifed.algorithms.server_optimizers.base import ServerOptimizer
from mpifed.capacity.base import Capacity
from mpifed.data.federation import Federation
from mpifed.engine.choice import EngineChoice
from mpifed.engine.transforms.batches import Transforms
from mpifed.experiment.schema import Experiment
from mpifed.models.model import Model, Weights
from mpifed.ragged import Array
from mpifed.rounds.topology import Topology
from mpifed.schedule.policy import Policy
from mpifed.uploads.aggregator import Aggregator
from mpifed.uploads.stage import Pipeline


@dataclass(frozen=True)
class Setup:
    """What stays the same from round to round. `assembly.set_up` builds it on every rank."""

    experiment: Experiment
    federation: Federation
    """The samples, and the clients that hold them."""
    taught_labels: Array
    """The labels that training sees, which an attack may have flipped. Evaluation keeps the true ones."""
    model: Model
    initial: Weights
    """The model before round 1."""
    engine: EngineChoice
    capacity: Capacity
    """How much of the model each job holds."""
    policy: Policy
    """Who trains when."""
    runner: Runner
    """The algorithm, as a part of the round."""
    pipeline: Pipeline
    """The stages that an update passes through on its client."""
    aggregator: Aggregator
    """How the server combines the updates."""
    server_optimizer: ServerOptimizer
    topology: Topology
    memory_bytes: float
    """What a rank may use on its device, for blocks and data."""
    transforms: Transforms | None = None
    """What makes each training batch anew, if anything does."""

    @property
    def parts(self) -> list[Part]:
        """The parts of the round, in the order in which an update meets them."""
        return [self.runner, *self.pipeline.stages, self.aggregator, self.topology]

    @property
    def has_client_state(self) -> bool:
        return any(part.client_state for part in self.parts)

    @property
    def shared_size(self) -> int:
        """The number of parameters that are not personal. They come first in the model's vector."""
        return self.model.layout.shared_sizes[0]

    @property
    def room_for_data(self) -> float:
        """The bytes that the data may take on the device. Larger data stays on the host, and is streamed."""
        return self.memory_bytes / 2
