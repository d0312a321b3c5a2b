"""The samples, which become the model's inputs on the device as they are fetched."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mpifed.data.federation import Federation
from mpifed.data.sparse import SparseRows
from mpifed.errors import fitting_in_memory
from mpifed.models.model import Model
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, integers

CROP_PADDING = 4
"""Augmentation shifts an image by up to this many pixels each way."""


class SampleStore:
    """All samples in their stored type. An input is (x - mean) gain, after a random crop and flip in training."""

    def __init__(
        self, federation: Federation, model: Model, augment: bool | str, training_labels: Array, room: float
    ) -> None:
        """Keep the samples on the device if they fit in `room` bytes. Otherwise they go there a batch at a time.

        `training_labels` are the corpus's own, unless an attack has changed some.
        """
        corpus = federation.corpus
        self.device = model.device
        self.dtype = model.dtype
        self.shape = corpus.x.shape[1:]
        self.augments = bool(augment)
        self.reflects = augment == "reflect"
        self._input_dtype = model.input_dtype

        labels_differ = training_labels is not corpus.y
        size = corpus.x.nbytes + corpus.y.nbytes
        if labels_differ:
            size += training_labels.nbytes
        self.is_sparse = isinstance(corpus.x, SparseRows)
        self._home = self.device if size <= room and not self.is_sparse else torch.device("cpu")
        self.device_bytes = 0 if self._home.type == "cpu" else size
        if self.is_sparse:
            self._gather: Callable[[Tensor], Tensor] = lambda rows: torch.from_numpy(corpus.x[rows.numpy()])
        else:
            self.x = self._keep(corpus.x).reshape(len(corpus.x), -1)
            self._gather = partial(torch.embedding, self.x)  # It is the quickest way to gather whole rows.
        self.y = self._keep(corpus.y)
        self.training_y = self._keep(training_labels) if labels_differ else self.y

        mean, deviation = federation.standardization
        self.mean = self.put(mean / corpus.scale)
        self.gain = self.put(corpus.scale / deviation)
        self._rescales = corpus.scale != 1 or federation.normalize != "none"

    def put(self, values: Array) -> Tensor:
        """Return the values on the device, with floats in the run's precision."""
        tensor = torch.from_numpy(np.asarray(values))
        if tensor.is_floating_point():
            tensor = tensor.to(self.dtype)
        return tensor.to(self.device, non_blocking=True)

    def index(self, rows: Array) -> Tensor:
        """Return the row numbers on the device that holds the samples, as `inputs` and `targets` take them."""
        return torch.from_numpy(rows).to(self._home, non_blocking=True)

    def targets(self, rows: Tensor, is_training: bool) -> Tensor:
        """Return the targets of those rows, on the device."""
        labels = self.training_y if is_training else self.y
        selected = labels.index_select(0, rows.flatten())
        targets = self._to_device(torch.unflatten(selected, 0, rows.shape))
        return targets.to(self.dtype) if targets.is_floating_point() else targets

    def inputs(self, rows: Tensor, keys: Array | None) -> Tensor:
        """Return the inputs of `rows`, which is [clients, batch]. Training batches come with a key for each client."""
        x = self._to_device(self._gather(rows))
        if len(self.shape) != 1:
            x = x.view(*rows.shape, *self.shape)
        return self.prepared(x, keys)

    def prepared(self, x: Tensor, keys: Array | None) -> Tensor:
        """Return inputs that are as they were stored, [clients, batch, ...], as the model takes them."""
        if self.augments and keys is not None:
            image_keys = derive(keys[:, None], Purpose.AUGMENT, np.arange(x.shape[1])).ravel()
            images = x.view(len(image_keys), -1, *self.shape[-2:])
            x = self._crop_and_flip(images, image_keys).view_as(x)
        x = x.to(self._input_dtype)
        return x.sub_(self.mean).mul_(self.gain) if self._rescales else x

    def _keep(self, values: Array) -> Tensor:
        """Return the values where they stay. On the host, that is the mapped file, which a node's ranks share."""
        # torch warns that the file is read-only, but nothing writes to it.
        with warnings.catch_warnings(action="ignore"), fitting_in_memory("The data", "Lower run.memory_gib."):
            return torch.from_numpy(values).to(self._home)

    def _to_device(self, values: Tensor) -> Tensor:
        if self._home == self.device:
            return values
        # Pinned memory lets the host gather the next batch while the device works.
        return values.pin_memory().to(self.device, non_blocking=True)

    def _crop_and_flip(self, images: Tensor, keys: Array) -> Tensor:
        """Return a random window of each padded image, mirrored with a chance of one half."""
        count, channels, height, width = images.shape
        shifts = 2 * CROP_PADDING + 1
        top = integers(derive(keys, 0), shifts)[:, None]
        left = integers(derive(keys, 1), shifts)[:, None]
        is_flipped = integers(derive(keys, 2), 2)[:, None] == 1
        rows = self.put(top + np.arange(height))
        columns = self.put(left + np.where(is_flipped, np.arange(width)[::-1], np.arange(width)))
        padded = functional.pad(images, (CROP_PADDING,) * 4, "reflect" if self.reflects else "constant")
        pixels = (rows[:, :, None] * padded.shape[3] + columns[:, None, :]).view(count, 1, -1)
        return padded.flatten(2).gather(2, pixels.expand(-1, channels, -1)).view_as(images)
