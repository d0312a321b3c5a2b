"""The torch functions that the fast engines know, and the options that each may have."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mpifed.engine.graph import BufferSlot, LayerCall, Unrecognized
from mpifed.engine.rearrangements import REARRANGEMENTS, keeps_samples_apart
from mpifed.models.layout import Slot

Pair = tuple[int, int]
"""A number for the rows, and one for the columns."""
Options = dict[str, Any]

_POOL = {"kernel_size": None, "stride": None, "padding": 0}
_AFFINE = {"weight": None, "bias": None}
_REDUCTION = {"dim": None, "keepdim": False}
_DEFAULTS: dict[str, Options] = {
    "linear": _AFFINE,
    "conv2d": {**_AFFINE, "stride": 1, "padding": 0, "dilation": 1, "groups": 1},
    "embedding": {
        "weight": None,
        "padding_idx": None,
        "max_norm": None,
        "norm_type": 2.0,
        "scale_grad_by_freq": False,
        "sparse": False,
    },
    "batch_norm": {
        "running_mean": None,
        "running_var": None,
        **_AFFINE,
        "training": False,
        "momentum": 0.1,
        "eps": 1e-5,
        "counter": None,
    },
    "group_norm": {"num_groups": None, **_AFFINE, "eps": 1e-5},
    "layer_norm": {"normalized_shape": None, **_AFFINE, "eps": 1e-5},
    "max_pool2d": {**_POOL, "dilation": 1, "ceil_mode": False, "return_indices": False},
    "avg_pool2d": {**_POOL, "ceil_mode": False, "count_include_pad": True, "divisor_override": None},
    "adaptive_avg_pool2d": {"output_size": None},
    "mean": _REDUCTION,
    "sum": _REDUCTION,
    "dropout": {"p": 0.5, "training": True},
    "leaky_relu": {"negative_slope": 0.01},
    "hardtanh": {"min_val": -1.0, "max_val": 1.0},
    "gelu": {"approximate": "none"},
    "log_softmax": {"dim": None, "_stacklevel": 3, "dtype": None},
    "cat": {"dim": 0, "shapes": ()},
    **{name: {} for name in ("relu", "relu6", "tanh", "silu", "add", "reshape")},
}
"""Each function's options with their defaults, in the order of its signature."""


def with_named_options(call: LayerCall) -> LayerCall:
    """Return the call with all its options by name, or raise Unrecognized. A rearrangement stays as it is."""
    if call.name in REARRANGEMENTS:
        return call
    defaults = _DEFAULTS.get(call.name)
    if defaults is None:
        raise Unrecognized(f"it uses {call.name}")
    if call.options.keys() - defaults.keys() or len(call.args) > len(defaults):
        raise Unrecognized(f"it uses {call.name} with those options")
    positional = dict(zip(defaults, call.args, strict=False))
    return replace(call, args=(), options=defaults | positional | dict(call.options))


def normalized(call: LayerCall) -> LayerCall:
    """Return the call with windows as pairs and axes counted within a sample. Raise Unrecognized for other options."""
    options = dict(call.options)
    if call.name in REARRANGEMENTS:
        is_known = keeps_samples_apart(call)
    else:
        is_known = _has_tensors_in_their_places(options) and _RULES.get(call.name, _always)(call, options)
    if not is_known:
        raise Unrecognized(f"it uses {call.name} with those options")
    return replace(call, options=options)


def _has_tensors_in_their_places(options: Options) -> bool:
    """Return whether only weights are parameters, and only BatchNorm's statistics are buffers."""
    for name, value in options.items():
        if name in ("running_mean", "running_var", "counter"):
            if not isinstance(value, BufferSlot | None):
                return False
        elif name in _AFFINE:
            if isinstance(value, BufferSlot):
                return False
        elif any(isinstance(item, Slot) for item in (value if isinstance(value, tuple) else (value,))):
            return False
    return True


# Each rule normalizes the options in place, and returns whether the engines have them.


def _always(call: LayerCall, options: Options) -> bool:
    return True


def _linear(call: LayerCall, options: Options) -> bool:
    has_plain_bias = options["bias"] is None or options["bias"].shape == call.output_shape[-1:]
    return bool(call.input_shape) and len(options["weight"].shape) == 2 and has_plain_bias


def _convolution(call: LayerCall, options: Options) -> bool:
    options["stride"] = _pair(options["stride"])
    options["padding"] = _convolution_padding(options)
    return _takes_undilated_images(call, options) and options["padding"] is not None


def _pool(call: LayerCall, options: Options) -> bool:
    options["kernel_size"] = _pair(options["kernel_size"])
    options["stride"] = _pair(options["stride"] or options["kernel_size"])
    options["padding"] = _pair(options["padding"])
    return _takes_undilated_images(call, options)


def _takes_undilated_images(call: LayerCall, options: Options) -> bool:
    return len(call.input_shape) == 3 and _pair(options.get("dilation", 1)) == (1, 1)


def _embedding(call: LayerCall, options: Options) -> bool:
    tokens = options["weight"].shape[0]
    if options["padding_idx"] is not None:
        options["padding_idx"] %= tokens
    is_plain = options["max_norm"] is None and not (options["scale_grad_by_freq"] or options["sparse"])
    return is_plain and tokens <= 2**24  # The kernels hold a token as a float.


def _batch_norm(call: LayerCall, options: Options) -> bool:
    if not options["training"]:
        options["momentum"] = None
    has_statistics = options["running_mean"] is not None and options["running_var"] is not None
    updates_statistics = options["training"] and has_statistics
    if options["counter"] is not None and not updates_statistics:
        return False
    return has_statistics or (options["running_mean"] is None and options["running_var"] is None)


def _layer_norm(call: LayerCall, options: Options) -> bool:
    return len(options["normalized_shape"]) <= len(call.input_shape)


def _reduction(call: LayerCall, options: Options) -> bool:
    dims = options["dim"] if isinstance(options["dim"], tuple) else (options["dim"],)
    if not dims or not all(isinstance(dim, int) for dim in dims):
        return False
    options["dim"] = tuple(sorted(_axis_within_a_sample(call, dim) for dim in dims))
    return bool(options["dim"][0] >= 0)


def _concatenation(call: LayerCall, options: Options) -> bool:
    options["dim"] = _axis_within_a_sample(call, options["dim"])
    return bool(options["dim"] >= 0)


_RULES: dict[str, Callable[[LayerCall, Options], bool]] = {
    "linear": _linear,
    "conv2d": _convolution,
    "embedding": _embedding,
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "max_pool2d": _pool,
    "avg_pool2d": _pool,
    "adaptive_avg_pool2d": _takes_undilated_images,
    "mean": _reduction,
    "sum": _reduction,
    "cat": _concatenation,
    "dropout": lambda _, options: options["p"] < 1,
    "log_softmax": lambda call, options: len(call.input_shape) == 1 and options["dim"] in (1, -1, None),
}


def _axis_within_a_sample(call: LayerCall, dim: int) -> int:
    """Return the axis as a sample has it. That of the batch is -1."""
    return dim % (len(call.input_shape) + 1) - 1


def _convolution_padding(options: Mapping[str, Any]) -> Pair | None:
    """Return the padding on each side, or None where "same" would pad one side more than the other."""
    padding = options["padding"]
    if padding == "valid":
        return (0, 0)
    if padding == "same":
        rows, columns = options["weight"].shape[2:]
        return (rows // 2, columns // 2) if rows % 2 and columns % 2 else None
    return _pair(padding)


def _pair(value: int | Sequence[int]) -> Pair:
    return (value[0], value[-1]) if isinstance(value, Sequence) else (value, value)
