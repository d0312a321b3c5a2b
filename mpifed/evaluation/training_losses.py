"""The global model's loss on some clients' training samples, for a selector that asks."""

from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.tally import Tally
from mpifed.models.model import Weights
from mpifed.ragged import Array, Groups
from mpifed.rounds.worker import Worker


def training_losses(worker: Worker, weights: Weights, clients: Array) -> Array:
    """On all ranks together."""
    train = worker.setup.federation.train
    chunks = Chunks(worker, Groups(train.rows_of(clients), train.sizes[clients]))
    tally = Tally(chunks, client_sizes=train.sizes[clients])
    with worker.world.together(worker.listen):
        tally.add_with(chunks.mine(), weights)
    tally.reduce()
    return tally.by_client().means("training")["training_loss"]
