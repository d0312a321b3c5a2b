"""The records that Python and the kernels share."""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from mpifed.ragged import Array

PIECE_VALUES, PIECE_COLUMNS = 4608, 192
"""A piece of a dense layer's gradient, which stays in the first cache."""
PREDICTED_AT_ONCE = 48


class LayerKind(IntEnum):
    DENSE = auto()
    CONVOLUTION = auto()
    SPREAD = auto()
    POOL = auto()
    RELU = auto()
    LEAKY_RELU = auto()
    TANH = auto()
    DROPOUT = auto()
    LOG_SOFTMAX = auto()
    OFFSET = auto()
    UNUSED = auto()
    """Stands for parameters that no layer uses, which the solver may still move."""


_REGIONS = ("source", "target", "source_gradient", "target_gradient", "notes", "mask")
"""Where each starts, in values for one sample."""
_SHAPES = ("inputs", "channels", "rows", "columns", "outputs", "out_channels", "out_rows", "out_columns")
WINDOW = ("kernel_rows", "kernel_columns", "row_stride", "column_stride", "row_padding", "column_padding")
LAYER = np.dtype(
    [
        *((name, np.int64) for name in ("kind", *_REGIONS, *_SHAPES, *WINDOW)),
        ("weight", np.int64),  # offset among the parameters
        ("weights", np.int64),  # how many
        ("bias", np.int64),  # offset, or -1
        ("table", np.int64),  # of a convolution's patch, among the program's tables
        ("factor", np.float64),  # a leaky ReLU's slope, or what dropout multiplies by
        ("kept", np.float64),  # the share that dropout keeps
        ("passes_back", np.bool_),  # whether its input needs a gradient
        ("takes_samples", np.bool_),  # whether its input is the network's
    ],
    align=True,
)
SOLVER = np.dtype(
    [
        *((name, np.float64) for name in ("rate", "rate_decay", "momentum", "pull", "clip_norm")),
        *((name, np.float64) for name in ("coupled_decay", "decoupled_decay")),
        *((name, np.bool_) for name in ("nesterov", "is_adamw", "corrects")),
    ],
    align=True,
)


class Program(NamedTuple):
    """A network. Its input is the first region of the workspace."""

    layers: Array
    tables: Array
    first_trained: int
    inputs: int
    outputs: int
    has_images: bool
    error_factor: float
    """Of a squared error, or 0 for cross-entropy."""
    samples: int
    targets: int
    scratch: int
    memory: int
    """Values for one sample in all regions."""
    masks: int
    """Values for one sample in all dropout masks."""
    piece: int


class Workspace(NamedTuple):
    """One thread's. Between two calls it holds the order and the solver's state of the client under way."""

    capacity: int
    """Samples in a batch, at most."""
    memory: Array
    piece: Array
    zeros: Array
    counting: Array
    """0, 1, 2 and so on: the table of rows that are evenly spaced."""
    vectors: Array
    order: Array


class SampleArrays(NamedTuple):
    """All flat. One of `floats` and `pixels` is empty, and so is one of `labels` and `targets`."""

    floats: Array
    pixels: Array
    integer_bytes: int
    """If not 0, `pixels` holds the bytes of signed integers of this size."""
    mean: Array
    gain: Array
    image_rows: int
    image_columns: int
    """If not 0, the samples are images, and are augmented."""
    reflects: int
    labels: Array
    targets: Array


class ClientArrays(NamedTuple):
    keys: Array
    steps: Array
    batch_sizes: Array
    sizes: Array
    starts: Array
    """Of each one's samples in `rows`."""
    rows: Array
