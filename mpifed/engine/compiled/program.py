"""The records that Python and the kernels share. A `Program` describes a network, and the kernels interpret it.

All activations and their gradients lie in regions of one array, `Workspace.memory`. A region's offset and size are
counted in values for one sample, and the kernels multiply them by the workspace's capacity.
"""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from mpifed.ragged import Array

PIECE_VALUES = 4608
"""The size of a piece of a dense layer's gradient, which stays in the first cache on its way to the solver."""
PIECE_COLUMNS = 192
MOST_LANES = 16
"""The values in a vector on any CPU, at most."""
TILE_SAMPLES_AT_ONCE = 96
"""On a large image, Winograd's convolution takes as many tiles at once as have this many samples together."""


class LayerKind(IntEnum):
    """The layers that have kernels."""

    DENSE = auto()
    CONVOLUTION = auto()
    SPREAD = auto()
    """Pads an image and reorders its columns, for the convolution that follows."""
    WINOGRAD = auto()
    SINGLE_PIXEL = auto()
    DEPTHWISE = auto()
    POOL = auto()
    SUMS = auto()
    NORMALIZATION = auto()
    EMBEDDING = auto()
    BRANCH = auto()
    ADD = auto()
    PLACE = auto()
    RELU = auto()
    LEAKY_RELU = auto()
    TANH = auto()
    CLAMP = auto()
    SILU = auto()
    GELU = auto()
    TANH_GELU = auto()
    DROPOUT = auto()
    LOG_SOFTMAX = auto()
    OFFSET = auto()
    """Subtracts the input from a parameter, which is the model of the quadratics."""
    UNUSED = auto()
    """Stands for parameters that no layer uses, which the solver may still move."""


_KINDS_OF_MODULES = {
    "dense": (LayerKind.DENSE,),
    "convolution": (LayerKind.CONVOLUTION,),
    "spreading": (LayerKind.SPREAD,),
    "winograd": (LayerKind.WINOGRAD,),
    "single_pixel": (LayerKind.SINGLE_PIXEL,),
    "depthwise": (LayerKind.DEPTHWISE,),
    "pooling": (LayerKind.POOL,),
    "sums": (LayerKind.SUMS,),
    "normalization": (LayerKind.NORMALIZATION,),
    "embedding": (LayerKind.EMBEDDING,),
    "joining": (LayerKind.BRANCH, LayerKind.ADD, LayerKind.PLACE),
    "pointwise": (
        LayerKind.RELU,
        LayerKind.LEAKY_RELU,
        LayerKind.TANH,
        LayerKind.CLAMP,
        LayerKind.DROPOUT,
        LayerKind.OFFSET,
    ),
    "gates": (LayerKind.SILU, LayerKind.GELU, LayerKind.TANH_GELU),
    "softmax": (LayerKind.LOG_SOFTMAX,),
    "unused": (LayerKind.UNUSED,),
}
MODULE_OF_KIND = {kind: module for module, kinds in _KINDS_OF_MODULES.items() for kind in kinds}
"""The module of `kernels.layers` that has each kind."""

LAYER = np.dtype(
    [
        ("kind", np.int64),
        # The addresses of its compiled functions.
        ("forward", np.uintp),
        ("backward", np.uintp),
        # Its regions.
        ("input", np.int64),
        ("base", np.int64),  # the second input of a layer that joins two
        ("output", np.int64),
        ("input_gradient", np.int64),
        ("output_gradient", np.int64),
        ("saved", np.int64),  # for the backward pass: a pool's winners, dropout's mask, or a norm's statistics
        ("mask", np.int64),  # the offset among a batch's dropout masks
        # Its shapes.
        ("input_size", np.int64),
        ("groups", np.int64),
        ("channels", np.int64),
        ("rows", np.int64),
        ("columns", np.int64),
        ("output_size", np.int64),
        ("out_channels", np.int64),
        ("out_rows", np.int64),
        ("out_columns", np.int64),
        # The window of a convolution or a pool.
        ("kernel_rows", np.int64),
        ("kernel_columns", np.int64),
        ("row_stride", np.int64),
        ("column_stride", np.int64),
        ("row_padding", np.int64),
        ("column_padding", np.int64),
        # Its parameters.
        ("weight", np.int64),  # the offset among the trained parameters, or else the frozen ones, or -1
        ("weight_size", np.int64),
        ("bias", np.int64),  # likewise
        # A norm's buffers, by their offsets in their vectors, and its options.
        ("running_mean", np.int64),
        ("running_variance", np.int64),
        ("counter", np.int64),  # -1 if it counts no batches
        ("momentum", np.float64),
        ("epsilon", np.float64),
        # The rest.
        ("table", np.int64),  # where its entries start in `Program.tables`
        ("channels_at_once", np.int64),  # the side of a block of Winograd's filters
        ("first_column", np.int64),  # of a part within a concatenation
        ("padding_token", np.int64),  # -1 if an embedding has none
        ("least", np.float64),  # the bounds of a clamp
        ("most", np.float64),
        ("factor", np.float64),  # a leaky ReLU's slope, or what dropout multiplies by
        ("kept", np.float64),  # the share that dropout keeps
        ("needs_input_gradient", np.bool_),
        ("needs_output_gradient", np.bool_),  # otherwise it has no backward pass
        ("trains_weight", np.bool_),
        ("trains_bias", np.bool_),
        ("is_first", np.bool_),  # it alone reads the network's input
        ("then_relu", np.bool_),  # it also does the work of the ReLU after it
        ("is_batch_norm", np.bool_),
        ("trains_on_batch", np.bool_),  # a frozen BatchNorm uses its running statistics in training too
        ("updates_statistics", np.bool_),
    ],
    align=True,
)
SOLVER = np.dtype(
    [
        ("rate", np.float64),
        ("rate_decay", np.float64),  # multiplies the rate at each step
        ("momentum", np.float64),
        ("beta1", np.float64),
        ("beta2", np.float64),
        ("pull", np.float64),
        ("clip_norm", np.float64),  # 0 for no clipping
        ("coupled_decay", np.float64),  # weight decay that is part of the gradient
        ("decoupled_decay", np.float64),  # AdamW's weight decay
        ("nesterov", np.bool_),
        ("is_adamw", np.bool_),
        ("has_correction", np.bool_),
        ("keeps_state", np.bool_),
    ],
    align=True,
)


class Program(NamedTuple):
    """A network with its loss. Its input is the first region of the workspace."""

    layers: Array
    """Records of `LAYER`."""
    tables: Array
    """The layers' tables of places in their inputs, end to end."""
    input_size: int
    output_size: int
    pads_batches: bool
    """Whether a batch is padded to whole vectors. Only a chain of dense layers does that, since others need runs."""
    shares_parameters: bool
    """Whether some parameter is used twice."""
    predicted_at_once: int
    error_factor: float
    """What multiplies a squared error. It is 0 where the loss is cross-entropy."""
    samples_region: int
    targets_region: int
    scratch_region: int
    memory_size: int
    """The values for one sample in all regions."""
    mask_size: int
    """The values for one sample in all dropout masks."""
    piece_size: int
    """The values in the largest piece of a gradient, with what its layer keeps beside it."""
    longest_side: int
    """The most rows that a matrix has, apart from those with a row for each sample."""


class Workspace(NamedTuple):
    """One thread's memory. Between two calls it keeps the order and the solver's state of the client under way."""

    capacity: int
    """The most samples that a batch may have."""
    memory: Array
    gradient_piece: Array
    """A piece of the parameters' gradient, on its way to the solver."""
    zeros: Array
    arange: Array
    """0, 1, 2 and so on, which is the table of offsets for a matrix whose rows are evenly spaced."""
    solver_state: Array
    """[3, parameters]: the whole gradient, where it must be clipped, and the solver's m and v."""
    order: Array
    """The client's rows in this epoch's order, and room for shuffling them."""


class SampleArrays(NamedTuple):
    """All samples, as flat arrays. One of `floats` and `raw_bytes` is empty, as is one of the last two."""

    floats: Array
    raw_bytes: Array
    integer_size: int
    """If not 0, `raw_bytes` holds signed integers of this many bytes. Otherwise each byte is an unsigned value."""
    mean: Array
    gain: Array
    image_rows: int
    image_columns: int
    """If not 0, the samples are images, and are augmented."""
    reflects: int
    """Whether a crop sees the image's reflection beyond its edges, and not zeros."""
    labels: Array
    real_targets: Array


class BlockArrays(NamedTuple):
    """The models of a block. Each array but `constants` has a row for each client."""

    y: Array
    """The trainable parameters."""
    floats: Array
    """The buffers that are floats, as `integers` are the others."""
    integers: Array
    constants: Array
    """The frozen parameters, which all clients share."""


class KeptState(NamedTuple):
    """The solver's state for each client of a block, where it outlasts a descent."""

    m: Array
    v: Array
    steps: Array
    """The steps that AdamW has taken with it."""


class ClientArrays(NamedTuple):
    """The clients of a descent. Each array but `rows` has one entry for each."""

    keys: Array
    steps: Array
    batch_sizes: Array
    sizes: Array
    starts: Array
    """Where each client's samples start in `rows`."""
    rows: Array
