"""Each client's training batch, drawn and transformed under the batch's own key."""

import numpy as np
import torch
from torch import Tensor

from mpifed.data.federation import Federation
from mpifed.data.readers.random_reads import USE_GLOBAL_GENERATORS, are_equal
from mpifed.engine.transforms.batch_function import BatchFunction
from mpifed.engine.transforms.random_dataset import RandomDataset
from mpifed.errors import BadInput
from mpifed.experiment.data import DataSettings
from mpifed.models.model import Model
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, seed_globals, streams_set_aside
from mpifed.user_code.watching import SpotChecks

_TRIAL_BATCHES = 16
_TRIAL_SAMPLES = 4


class Transforms:
    """Makes a batch for one client at a time, so that it never depends on who shares the block."""

    def __init__(
        self,
        federation: Federation,
        model: Model,
        labels: Array,
        dataset: RandomDataset | None,
        function: BatchFunction | None,
        masks_labels: bool,
    ) -> None:
        self._federation = federation
        self._model = model
        self._labels = labels
        self._dataset = dataset
        self._function = function
        self._masks_labels = masks_labels
        self._spot_checks = SpotChecks()
        self._first_trial: Array | None = None

    def batches(self, rows: Array, counts: Array, keys: Array) -> tuple[Tensor, Tensor]:
        """Return the inputs, not yet standardized, and the targets of `rows`, which is [clients, width]."""
        if self._spot_checks.is_due("batches"):
            self.check()
        return self._batches(rows, counts, keys)

    def check(self) -> None:
        """Raise BadInput if the user's code fails, or no longer gives for some keys what it gave at first."""
        if self._first_trial is None:
            self._first_trial = self._trial()
        if not are_equal(self._first_trial, self._trial()):
            subject = "data.transform" if self._function else "The training Dataset"
            raise BadInput(
                f"{subject} gives other results for the same batch and seed, from a generator or a counter of its "
                f"own, which no other rank and no checkpoint holds. {USE_GLOBAL_GENERATORS}"
            )

    def _trial(self) -> Array:
        """Return all values of a few small batches, which are the same in every trial."""
        first_rows = self._federation.train.rows[: _TRIAL_BATCHES * _TRIAL_SAMPLES]
        rows = np.resize(first_rows, (_TRIAL_BATCHES, _TRIAL_SAMPLES))
        counts = np.full(_TRIAL_BATCHES, _TRIAL_SAMPLES)
        results = self._batches(rows, counts, np.arange(_TRIAL_BATCHES, dtype=np.uint64))
        return np.concatenate([values.cpu().numpy().ravel() for values in results])

    @torch.no_grad()
    def _batches(self, rows: Array, counts: Array, keys: Array) -> tuple[Tensor, Tensor]:
        places = torch.arange(rows.shape[1], device=self._model.device)
        inputs = []
        targets = []
        with streams_set_aside():
            for own_rows, count, key in zip(rows, counts.tolist(), keys.tolist(), strict=True):
                x, y = self._one_batch(own_rows[:count], derive(key, Purpose.TRANSFORM))
                with_padding = places.clamp(max=count - 1)
                inputs.append(x[with_padding])
                targets.append(y[with_padding])
        return torch.stack(inputs).contiguous(), torch.stack(targets).contiguous()

    def _one_batch(self, rows: Array, key: int) -> tuple[Tensor, Tensor]:
        model = self._model
        seed_globals(key)
        if self._dataset:
            samples, labels = self._dataset.draw(rows, self._labels)
            self._check_labels(labels, rows, "The training Dataset")
        else:
            samples = self._federation.corpus.x[rows]
            labels = self._labels[rows]
        x = torch.tensor(samples, dtype=model.input_dtype, device=model.device)
        y = torch.tensor(labels, dtype=model.dtype if labels.dtype.kind == "f" else None, device=model.device)
        if self._function:
            x, y = self._function(x, y)
            self._check_labels(y, rows, "data.transform")
        return x, y

    def _check_labels(self, labels: Array | Tensor, rows: Array, subject: str) -> None:
        """Masks come from the stored labels, so a batch must keep those, in any order. A change may be rare."""
        if self._masks_labels and sorted(labels.tolist()) != sorted(self._labels[rows].tolist()):
            raise BadInput(
                f"{subject} changes labels, but capacity.mask_labels takes each client's classes from its stored "
                "labels. Remove capacity.mask_labels, or change only the inputs."
            )


def make_transforms(
    data: DataSettings, federation: Federation, model: Model, labels: Array, masks_labels: bool
) -> Transforms | None:
    """Return None if training batches are just the stored samples. `labels` are those that training sees."""
    corpus = federation.corpus
    dataset = RandomDataset(data, federation, labels) if "redrawn" in corpus.encoding else None
    function = BatchFunction(data.transform_reference, corpus) if data.transform_reference else None
    return Transforms(federation, model, labels, dataset, function, masks_labels) if dataset or function else None
