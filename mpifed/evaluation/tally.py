"""Loss and accuracy on one set of samples, added up in the same order on any number of ranks."""

import numpy as np
from torch import Tensor

from mpifed import ragged
from mpifed.errors import BadInput, Diverged, fitting_in_memory
from mpifed.evaluation.chunks import ChunkModels, Chunks
from mpifed.evaluation.score_sums import ScoreSums
from mpifed.evaluation.user_loss import UserLoss, WholeSetLoss
from mpifed.evaluation.user_metrics import UserMetrics
from mpifed.models.model import Weights
from mpifed.ragged import Array

_SUMS_A_PIECE = len(ScoreSums._fields)


class Tally:
    """One evaluation of one set. Each rank calls `add` for its chunks, all call `allreduce`, and then all can read it.

    The samples are counted by pieces, which end wherever a chunk or a client does. So each piece's sums come from one
    rank, the Allreduce adds only zeros to them, and each client's sums are those of its pieces.
    """

    def __init__(self, chunks: Chunks, metrics: UserMetrics | None = None, client_sizes: Array | None = None) -> None:
        """With `client_sizes`, the chunks' samples are those of one client after another."""
        self._chunks = chunks
        self._worker = chunks.worker
        self._task = chunks.worker.setup.model.task
        self._client_sizes = np.array([len(chunks.rows)]) if client_sizes is None else client_sizes
        self._piece_bounds = _piece_bounds(chunks, self._client_sizes)

        self._metrics = metrics if metrics and metrics.columns else None
        self._user_loss = UserLoss(chunks, self._client_sizes) if self._task.has_own_loss else None
        self._whole_set_loss: WholeSetLoss | None = None

        # All counts are views of one array, which one Allreduce adds up.
        pieces = len(self._piece_bounds) - 1
        self._counts = np.zeros(1 + chunks.count + _SUMS_A_PIECE * pieces)
        self._unusable_stacks, self._loss_by_chunk, by_piece = np.split(self._counts, [1, 1 + chunks.count])
        self._by_piece = ScoreSums(*by_piece.reshape(_SUMS_A_PIECE, -1))

    def add(self, numbers: Array, models: ChunkModels) -> None:
        """Score those chunks, each with its model."""
        with fitting_in_memory("Evaluation", "Lower run.eval_batch_size or run.memory_gib."):
            for stack in self._chunks.stacks(numbers, models):
                outputs = stack.engine.predict(stack.parameters, stack.buffers, stack.batch).contiguous()
                self._add_stack(stack.numbers, outputs, stack.batch.unpadded(stack.batch.targets))

    def add_with_one_model(self, numbers: Array, weights: Weights) -> None:
        """Score those chunks, all with the same model."""
        self.add(numbers, ChunkModels.one_for_all(weights, len(numbers)))

    def allreduce(self) -> None:
        """Add up all ranks' counts. All ranks call this together."""
        self._worker.world.allreduce(self._counts)
        if self._user_loss and self._outputs_are_usable:
            self._whole_set_loss = self._user_loss.of_whole_set()

    def check_outputs(self, round_number: int) -> None:
        """End the run if some outputs were not finite. They would be scored as class 0."""
        if self._outputs_are_usable:
            return
        if round_number == 0:
            raise BadInput("The untrained model's outputs are not finite. Check the model and the inputs' scale.")
        raise Diverged(f"In round {round_number}, the model's outputs are not finite. Lower local.lr.")

    def total(self) -> ScoreSums:
        """Return the sums over the whole set."""
        sums = self._by_piece.total()
        if self._whole_set_loss:
            return sums._replace(losses=self._whole_set_loss.mean * sums.terms)
        return sums._replace(losses=self._loss_by_chunk.sum())

    def by_client(self) -> ScoreSums:
        """Return each client's sums."""
        clients = len(self._client_sizes)
        client_of_piece = np.searchsorted(self._client_sizes.cumsum(), self._piece_bounds[:-1], "right")
        sums = ScoreSums(*(np.bincount(client_of_piece, values, clients) for values in self._by_piece))
        if self._whole_set_loss:
            for client, mean in self._whole_set_loss.by_client.items():
                sums.losses[client] = mean * sums.terms[client]
        return sums

    @property
    def _outputs_are_usable(self) -> bool:
        return not self._unusable_stacks[0]

    def _add_stack(self, numbers: Array, outputs: Tensor, targets: Tensor) -> None:
        """Count the outputs of some chunks, which lie end to end without padding."""
        sizes = self._chunks.sizes[numbers]
        score = self._task.score(outputs, targets)
        may_be_unusable = score.losses is None or not np.isfinite(score.losses).all()
        if may_be_unusable and not self._task.are_usable(outputs, targets):
            self._unusable_stacks += 1

        place_of_sample = np.repeat(self._chunks.starts[numbers], sizes) + ragged.positions(sizes)
        piece_of_sample = np.searchsorted(self._piece_bounds, place_of_sample, "right") - 1
        for sums, values in zip(self._by_piece, score, strict=True):
            if values is not None:
                np.add.at(sums, piece_of_sample, values.astype(np.float64))
        if score.losses is not None:
            np.add.at(self._loss_by_chunk, np.repeat(numbers, sizes), score.losses)

        if self._outputs_are_usable and (self._user_loss or self._metrics):
            for number, first, size in zip(numbers.tolist(), ragged.starts(sizes), sizes, strict=True):
                # The user's code gets copies, whose alignment does not depend on their place in the stack.
                samples = slice(first, first + size)
                self._run_users_code(number, outputs[samples].clone(), targets[samples].clone())

    def _run_users_code(self, number: int, outputs: Tensor, targets: Tensor) -> None:
        if self._metrics:
            self._metrics.add(number, outputs, targets)
        if self._user_loss:
            self._add_user_loss(self._user_loss, number, outputs, targets)

    def _add_user_loss(self, loss: UserLoss, number: int, outputs: Tensor, targets: Tensor) -> None:
        """Count the user's loss on one chunk, and on each of its pieces. It gives means, so the terms weigh them."""
        sums = self._by_piece
        start = self._chunks.starts[number]
        first_piece, end_piece = np.searchsorted(self._piece_bounds, [start, start + len(outputs)]).tolist()
        self._loss_by_chunk[number] = loss.of_chunk(number, outputs, targets) * sums.terms[first_piece:end_piece].sum()
        if end_piece - first_piece == 1:
            sums.losses[first_piece] = self._loss_by_chunk[number]
            return
        for piece in range(first_piece, end_piece):
            samples = slice(self._piece_bounds[piece] - start, self._piece_bounds[piece + 1] - start)
            sums.losses[piece] = loss.of_client(outputs[samples], targets[samples]) * sums.terms[piece]


def _piece_bounds(chunks: Chunks, client_sizes: Array) -> Array:
    """Return where each piece starts among the samples, and where the last one ends."""
    is_bound = np.zeros(len(chunks.rows) + 1, bool)
    is_bound[chunks.starts] = True
    is_bound[ragged.starts(client_sizes)] = True
    is_bound[-1] = True
    return np.flatnonzero(is_bound)
