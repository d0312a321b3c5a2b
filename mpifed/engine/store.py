"""The samples, turned into model inputs on the device as they are fetched."""

import warnings

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mpifed.data.federation import Federation
from mpifed.errors import fitting_in_memory
from mpifed.models.model import Model
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, integers

CROP_PADDING = 4


class SampleStore:
    def __init__(
        self, federation: Federation, model: Model, augment: bool | str, taught_labels: Array, room: float
    ) -> None:
        """Samples that need more than `room` bytes stay on the host, and go to the device a batch at a time."""
        corpus = federation.corpus
        self.device, self.dtype = model.device, model.dtype
        self._input_dtype, self.augments, self.reflects = model.input_dtype, bool(augment), augment == "reflect"
        size = corpus.x.nbytes + corpus.y.nbytes + taught_labels.nbytes * (taught_labels is not corpus.y)
        self._home = self.device if size <= room else torch.device("cpu")
        self.device_bytes = size * (self._home.type != "cpu")
        self.x, self.shape = self._kept(corpus.x).reshape(len(corpus.x), -1), corpus.x.shape[1:]
        self.y = self._kept(corpus.y)
        self.taught = self.y if taught_labels is corpus.y else self._kept(taught_labels)
        mean, deviation = federation.standardization
        self._rescales = corpus.scale != 1 or federation.normalize != "none"
        self.mean, self.gain = self.put(mean / corpus.scale), self.put(corpus.scale / deviation)

    def put(self, values: Array) -> Tensor:
        """On the device, with floats in the run's precision."""
        tensor = torch.from_numpy(np.asarray(values))
        return (tensor.to(self.dtype) if tensor.is_floating_point() else tensor).to(self.device, non_blocking=True)

    def index(self, rows: Array) -> Tensor:
        """Row numbers, where the samples are."""
        return torch.from_numpy(rows).to(self._home, non_blocking=True)

    def targets(self, rows: Tensor, trains: bool) -> Tensor:
        labels = self.taught if trains else self.y
        targets = self._sent(torch.unflatten(labels.index_select(0, rows.flatten()), 0, rows.shape))
        return targets.to(self.dtype) if targets.is_floating_point() else targets

    def inputs(self, rows: Tensor, keys: Array | None) -> Tensor:
        """`rows` is [clients, batch]. Training batches come with a key for each client."""
        x = self._sent(torch.embedding(self.x, rows))  # the quickest way to gather whole rows
        if len(self.shape) != 1:
            x = x.view(*rows.shape, *self.shape)
        if self.augments and keys is not None:
            sample_keys = derive(keys[:, None], Purpose.AUGMENT, np.arange(rows.shape[1]))
            images = x.view(len(sample_keys.ravel()), -1, *self.shape[-2:])
            x = self._cropped_and_flipped(images, sample_keys.ravel()).view_as(x)
        x = x.to(self._input_dtype)
        return x.sub_(self.mean).mul_(self.gain) if self._rescales else x

    def _kept(self, values: Array) -> Tensor:
        """On the host this is the mapped file itself, which the ranks of a node share and never write to."""
        with warnings.catch_warnings(action="ignore"), fitting_in_memory("The data", "Lower run.memory_gib."):
            return torch.from_numpy(values).to(self._home)

    def _sent(self, values: Tensor) -> Tensor:
        """Pinned memory lets the host gather the next batch while the device works."""
        return values if self._home == self.device else values.pin_memory().to(self.device, non_blocking=True)

    def _cropped_and_flipped(self, images: Tensor, keys: Array) -> Tensor:
        count, channels, height, width = images.shape
        top, left = (integers(derive(keys, axis), 2 * CROP_PADDING + 1)[:, None] for axis in (0, 1))
        flipped = integers(derive(keys, 2), 2)[:, None] == 1
        rows = self.put(top + np.arange(height))
        columns = self.put(left + np.where(flipped, np.arange(width)[::-1], np.arange(width)))
        padded = functional.pad(images, (CROP_PADDING,) * 4, "reflect" if self.reflects else "constant")
        pixels = (rows[:, :, None] * padded.shape[3] + columns[:, None, :]).view(count, 1, -1)
        return padded.flatten(2).gather(2, pixels.expand(-1, channels, -1)).view_as(images)
