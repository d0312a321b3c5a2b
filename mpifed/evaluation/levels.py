"""Scoring the global model, cut to each level of `[capacity]`."""

import numpy as np
import torch

from mpifed.capacity.levelled import Levelled
from mpifed.capacity.portion import Portion
from mpifed.evaluation.chunks import ChunkModels, Chunks
from mpifed.evaluation.columns import mean_scores
from mpifed.evaluation.global_model import held_out_sets
from mpifed.evaluation.scorer import Scorer, Scores
from mpifed.evaluation.static_norm import measured
from mpifed.evaluation.tally import Tally
from mpifed.experiment.capacity import level_name
from mpifed.models.model import Weights
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.storage.columns import Column


class LevelScorer(Scorer):
    """Scores the first channels or ranks of the global model, on the samples of `test_accuracy`."""

    scores_global_model = True

    def __init__(self, worker: Worker, capacity: Levelled) -> None:
        super().__init__(worker)
        self._capacity = capacity
        rows = held_out_sets(self.setup.federation).get("test", np.zeros(0, np.int64))
        self._chunks = Chunks.of_one_group(worker, rows)
        columns = {}
        for name in map(level_name, capacity.levels):
            columns[f"accuracy_at_{name}"] = Column(f"test_accuracy of the global model, cut to {name}", "fraction")
            columns[f"loss_at_{name}"] = Column(f"test_loss of the global model, cut to {name}")
        self.columns = columns

    @torch.no_grad()
    def score(self, state: State) -> Scores:
        scores = Scores()
        mine = self._chunks.mine()
        for width in self._capacity.levels if self._chunks.count else ():
            portion = self._capacity.leading(width)
            weights = weights_for(self.worker, self._capacity, state.weights, portion)
            tally = Tally(self._chunks)
            with self.worker.world.together(self.worker.listen):
                tally.add(mine, ChunkModels.one_for_all(weights, len(mine))._replace(portions=[portion]))
            tally.allreduce()
            tally.check_outputs(state.clock.round)

            means = mean_scores(self.setup.model.task, "test", tally.total())
            for score in ("accuracy", "loss"):
                scores.row[f"{score}_at_{level_name(width)}"] = means[f"test_{score}"]
        return scores


def weights_for(worker: Worker, capacity: Levelled, weights: Weights, portion: Portion) -> Weights:
    """Return the whole model's weights with any static statistics measured on that portion. All ranks call this."""
    if not worker.setup.model.static or portion.width == 1:
        return weights
    own = measured(worker, *capacity.standing_alone(weights, portion))
    floats = weights.buffers.floats.index_copy(0, portion.floats, own.buffers.floats)
    return Weights(weights.parameters, weights.buffers._replace(floats=floats))
