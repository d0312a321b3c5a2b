"""Reading the stored inputs as floats, whether they are floats, unsigned bytes or signed integers."""

from typing import Any

import numpy as np
from numba import types

from mpifed.engine.compiled.kernels.emitter import Emitter, VectorType
from mpifed.engine.compiled.kernels.vectors import Pointer, at, inlined, intrinsic, lanes, pointer, store
from mpifed.engine.compiled.program import SampleArrays


@inlined
def read_values(out: Pointer, samples: SampleArrays, start: int, size: int) -> None:
    """Write `size` stored values, from number `start` on, to `out`."""
    if len(samples.floats) or samples.integer_size:
        for i in range(size):
            out[i] = read_value(samples, start + i)
    else:
        for i in range(0, size, lanes(out)):
            store(out, i, size, load_bytes(at(pointer(samples.raw_bytes), start + i), size - i, out))


@inlined
def read_value(samples: SampleArrays, number: int) -> Any:
    """Return one stored value of any type."""
    if len(samples.floats):
        return np.float64(pointer(samples.floats)[number])
    if samples.integer_size:
        return np.float64(read_integer(samples, number))
    return np.float64(pointer(samples.raw_bytes)[number])


@inlined
def read_integer(samples: SampleArrays, number: int) -> Any:
    """Return one signed integer, whose least byte is first. It is built in the top bytes, so that its sign extends."""
    size = samples.integer_size
    spare_bytes = 8 - size
    value: Any = 0
    for i in range(size):
        byte = np.int64(pointer(samples.raw_bytes)[number * size + i])
        value |= byte << (8 * (spare_bytes + i))
    return value >> (8 * spare_bytes)


@intrinsic
def load_bytes(typing: Any, start: Any, count: Any, like: Any) -> Any:
    """Return up to `count` unsigned bytes as a vector, in the precision of the pointer `like`."""
    float_vector = VectorType(like.dtype)
    byte_vector = VectorType(types.uint8, float_vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, count, _ = values
        loaded = Emitter(context, builder, byte_vector).load(start, count)
        return builder.uitofp(loaded, context.get_value_type(float_vector))

    return float_vector(start, types.int64, like), emit
