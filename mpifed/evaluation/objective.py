"""How far the global model is from minimizing the true objective, sum P_i F_i with its weight decay."""

import numpy as np
import torch

from mpifed import ragged
from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.scorer import Scorer, Scores
from mpifed.parallel.exact_sum import ExactSum
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


class GradientNorm(Scorer):
    """Over all training samples, in evaluation mode."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        federation = self.setup.federation
        self._chunks = Chunks(worker, federation.train)
        owner = ragged.owners(self._chunks.by_group.sizes)
        self._weights = federation.shares[owner] * self._chunks.counts / federation.train.sizes[owner]

    def fill(self, scores: Scores, state: State) -> None:
        x, buffers, mine = state.weights.parameters, state.weights.buffers.repeated(1), self._chunks.mine()
        total, overflows = ExactSum(len(x), len(self._weights), x.device), torch.zeros(1, dtype=torch.int64)
        with self.worker.world.together(self.worker.listen):
            for chosen, y, own_buffers, batch in self._chunks.batches(mine, x[None], buffers, np.zeros_like(mine)):
                gradients = self.worker.engine.gradient(y, own_buffers, batch)
                overflows += int(np.isinf(total.add(gradients, self._weights[chosen])).any())
        ExactSum.reduce([total], self.worker.reducer, beside=[overflows])
        norm = float(torch.linalg.vector_norm(total.value() + self.setup.experiment.local.weight_decay * x))
        scores.row["gradient_norm"] = np.inf if overflows else norm


class Distance(Scorer):
    """For a task whose optimum is known."""

    def fill(self, scores: Scores, state: State) -> None:
        gap = state.weights.parameters.cpu().numpy() - self.setup.model.task.optimum
        scores.row["distance"] = float(np.sqrt((gap**2).sum()))
