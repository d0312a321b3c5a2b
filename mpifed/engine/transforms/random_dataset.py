"""A Dataset with random transforms, which every rank builds, and reads anew for each training batch."""

from functools import cached_property
from typing import Any

import numpy as np

from mpifed.data.arrays import fields_of, padded_to
from mpifed.data.federation import Federation
from mpifed.data.readers.factory import DataFactory
from mpifed.data.readers.random_reads import are_equal, read_rows
from mpifed.data.samples import UNLABELLED, Samples
from mpifed.data.splits import TRAIN
from mpifed.errors import BadInput, blamed_on
from mpifed.experiment.data import DataSettings
from mpifed.ragged import Array
from mpifed.randomness import seeded_globally

_ROWS_COMPARED = 16
_SINGLE_DRAW = "To train on a single draw, return list(dataset)."


class RandomDataset:
    """The factory's training Dataset. Its samples come first in the corpus, so a row's number is its index."""

    def __init__(self, data: DataSettings, federation: Federation, labels: Array) -> None:
        self._data = data
        self._federation = federation
        self._corpus = federation.corpus
        self._origin = f"{data.factory_reference}, train"
        self._draws_targets = "targets" in self._corpus.encoding["redrawn"]
        self._labels_are_attacked = labels is not self._corpus.y

    def draw(self, rows: Array, labels: Array) -> tuple[Array, Array]:
        """Return a new draw of those rows, laid out as the corpus has them."""
        samples = self._read(self._dataset, rows)
        return self._inputs(samples), self._targets(samples) if self._draws_targets else labels[rows]

    @cached_property
    def _dataset(self) -> Any:
        """Build it as the conversion did, and see that the same seed gives the samples that were converted."""
        if self._draws_targets:
            self._refuse_leaks_and_attacks()
        rows = np.arange(min(_ROWS_COMPARED, int(np.count_nonzero(self._corpus.split == TRAIN))))
        with seeded_globally(0):
            dataset = DataFactory(self._data).training_set()
            samples = self._read(dataset, rows)
        if not are_equal(self._inputs(samples), self._corpus.x[rows]):
            raise BadInput(
                f"{self._origin} has other samples each time that the factory is called, so the ranks would not agree "
                "on them. Let the factory draw from the global generators, or from one with a fixed seed."
            )
        if self._draws_targets and not np.array_equal(self._targets(samples), self._corpus.y[rows]):
            raise BadInput(
                f"{self._origin} draws its labels at random, and they cannot be used as they come. "
                f"Give class numbers from 0, and under tokens each position's next token. {_SINGLE_DRAW}"
            )
        return dataset

    def _refuse_leaks_and_attacks(self) -> None:
        if self._labels_are_attacked:
            raise BadInput(f"{self._origin} draws its labels at random, so no attack can flip them. {_SINGLE_DRAW}")
        federation = self._federation
        held_out = np.r_[federation.test.rows, federation.validation.rows, federation.unseen.rows]
        if self._corpus.task != "segmentation" and (self._corpus.split[held_out] == TRAIN).any():
            raise BadInput(
                f"{self._origin} draws its labels at random, as when it picks or mixes samples, so it may train on "
                "those that [partition] holds out. Give the factory Datasets under test and validation instead."
            )

    def _read(self, dataset: Any, rows: Array) -> Samples:
        with blamed_on(f"{self._origin} fails when it is read again", "Fix it."):
            return read_rows(dataset, rows, self._origin)

    def _inputs(self, samples: Samples) -> Array:
        corpus = self._corpus
        shapes = {name: tuple(shape) for name, shape, _ in corpus.fields} or {"": corpus.x.shape[1:]}
        fields = fields_of(samples.x[:, None] if samples.x.ndim == 1 and not corpus.fields else samples.x)
        inputs = [self._fitted(fields[name], shape) for name, shape in shapes.items()]
        if not corpus.fields:
            return inputs[0]
        return np.concatenate([values.reshape(len(values), -1) for values in inputs], axis=1)

    def _targets(self, samples: Samples) -> Array:
        corpus = self._corpus
        y = samples.y
        if corpus.classes:
            return self._class_numbers(y.ravel())
        if corpus.task == "tokens":
            y = padded_to(y, corpus.y.shape[1], UNLABELLED)
        if y[0].size != corpus.y[0].size or corpus.targets_are_padded:
            raise BadInput(f"{self._origin} draws targets of unequal shapes. Keep one shape. {_SINGLE_DRAW}")
        by_position = corpus.task in ("tokens", "segmentation")
        if by_position and not ((y == UNLABELLED) | ((y >= 0) & (y < corpus.outputs) & (y % 1 == 0))).all():
            raise BadInput(f"{self._origin} has drawn a label beyond 0 to {corpus.outputs - 1:,}. Set data.classes.")
        return y.reshape(len(y), *corpus.y.shape[1:]).astype(corpus.y.dtype)

    def _class_numbers(self, labels: Array) -> Array:
        try:
            return np.array([self._number_of_class[label] for label in labels.tolist()], self._corpus.y.dtype)
        except KeyError as label:
            raise BadInput(f"{self._origin} has drawn the new label {label}. List all in data.classes.") from None

    @cached_property
    def _number_of_class(self) -> dict[Any, int]:
        return {label: number for number, label in enumerate(self._corpus.classes or ())}

    def _fitted(self, values: Array, shape: tuple[int, ...]) -> Array:
        """Return one input in the stored shape and type."""
        dtype = self._corpus.x.dtype
        is_sequence = len(shape) in (1, 2) and values.ndim == len(shape) + 1
        if is_sequence and self._corpus.is_padded:
            values = padded_to(values, shape[0], 0)
        stored = values.astype(dtype)
        if values.shape[1:] != shape or (dtype.kind != "f" and (stored != values).any()):
            raise BadInput(
                f"{self._origin} has drawn {values.dtype} of shape {values.shape[1:]}, and at first {dtype} of shape "
                f"{shape}. Keep one shape and one type."
            )
        return stored
