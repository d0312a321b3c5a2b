"""A model's loss on some clients' training samples, for a schedule that chooses clients by it."""

from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.tally import Tally
from mpifed.models.model import Weights
from mpifed.ragged import Array, Groups
from mpifed.rounds.worker import Worker


def training_losses(worker: Worker, weights: Weights, clients: Array) -> Array:
    """Return each client's mean loss on its training samples. All ranks call this together."""
    train = worker.setup.federation.train
    sizes = train.sizes[clients]
    chunks = Chunks(worker, Groups(train.rows_of(clients), sizes))
    tally = Tally(chunks, client_sizes=sizes)
    with worker.world.together(worker.listen):
        tally.add_with_one_model(chunks.mine(), weights)
    tally.allreduce()
    sums = tally.by_client()
    return sums.mean(sums.losses)
