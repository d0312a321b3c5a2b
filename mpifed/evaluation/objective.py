"""How far the global model is from minimizing the true objective, F(x) = sum_i P_i F_i(x), with its weight decay."""

import numpy as np
import torch

from mpifed import ragged
from mpifed.evaluation.chunks import ChunkModels, Chunks
from mpifed.evaluation.scorer import Scorer, Scores
from mpifed.parallel.exact_sum import ExactSum
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


class GradientNormScorer(Scorer):
    """Gives the norm of F's gradient, over all training samples and in evaluation mode."""

    scores_global_model = True

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        federation = self.setup.federation
        self._chunks = Chunks(worker, federation.train)
        client = ragged.owners(self._chunks.by_group.sizes)
        self._chunk_weights = federation.shares[client] * self._chunks.sizes / federation.train.sizes[client]

    def score(self, state: State) -> Scores:
        parameters = state.weights.parameters
        total = ExactSum(len(parameters), self._chunks.count, parameters.device)
        overflows = torch.zeros(1, dtype=torch.int64)

        mine = self._chunks.mine()
        with self.worker.world.together(self.worker.listen):
            for stack in self._chunks.stacks(mine, ChunkModels.one_for_all(state.weights, len(mine))):
                gradients = self.worker.engine.gradient(stack.parameters, stack.buffers, stack.batch)
                norms = total.add(gradients, self._chunk_weights[stack.numbers])
                overflows += int(np.isinf(norms).any())
        ExactSum.reduce([total], self.worker.reducer, beside=[overflows])

        gradient = total.value() + self.setup.experiment.local.weight_decay * parameters
        norm = np.inf if overflows else float(torch.linalg.vector_norm(gradient))
        return Scores({"gradient_norm": norm})


class DistanceScorer(Scorer):
    """Gives the distance to F's minimum, for a task that knows it."""

    scores_global_model = True

    def score(self, state: State) -> Scores:
        gap = state.weights.parameters.cpu().numpy() - self.setup.model.task.optimum
        return Scores({"distance": float(np.sqrt((gap**2).sum()))})
