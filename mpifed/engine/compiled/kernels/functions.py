"""exp, log and tanh from additions and products alone, since a library's last bits differ from CPU to CPU."""

import math
from typing import Any

from llvmlite import ir
from numba import types

from mpifed.engine.compiled.kernels.vectors import Emitter, Vector, fma, inlined, intrinsic, splat, where

_LN2_HEAD = 0.693359375  # so few bits that its multiples are exact
_LN2_TAIL = -2.1219444005469058e-4
_LOG2_E = 1 / math.log(2)
# By the type's bits: those of its fraction, its exponent's bias, and the degree at which exp's series has converged.
_FORMATS = {32: (23, 127, 7), 64: (52, 1023, 13)}
_LEAST_EXPONENT = -69.0
"""Below this, exp is 0. It is 1e-30 there, and going on would give subnormal gradients, which are slow."""


@inlined
def exp(x: Vector) -> Vector:
    """For x up to 80."""
    power, rest = _exp_parts(x)
    return fma(power, rest, power)


@inlined
def log(x: Vector) -> Vector:
    """For x from 1 to 1e30, by Halley's method, which triples the correct digits in each step."""
    y = _rough_log2(x) / _LOG2_E
    for _ in range(3):
        guess = exp(y)
        y += 2.0 * (x - guess) / (x + guess)
    return y


@inlined
def tanh(x: Vector) -> Vector:
    power, rest = _exp_parts(where(x < 0.0, 2.0 * x, -2.0 * x))
    less_one = fma(power, rest, power - 1.0)  # exp - 1, which keeps its digits near 0
    negative = less_one / (less_one + 2.0)
    return where(x < 0.0, negative, 0.0 - negative)


@inlined
def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """2^n and exp(r) - 1, where x = n ln 2 + r."""
    n, power = _nearest_power_of_two(x * _LOG2_E)
    rest = _expm1_series(fma(n, -_LN2_TAIL, fma(n, -_LN2_HEAD, x)))
    return where(x < _LEAST_EXPONENT, 0.0, power), where(x < _LEAST_EXPONENT, splat(x, 0.0), rest)


@intrinsic
def _expm1_series(typing: Any, r: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = Emitter(context, builder, r)
        total = emitter.zeros
        for degree in range(_FORMATS[r.dtype.bitwidth][2], 0, -1):
            total = emitter.call(
                "fma", total, values[0], emitter.splat(emitter.type.element(1 / math.factorial(degree)))
            )
        return builder.fmul(total, values[0])

    return r(r), emit


@intrinsic
def _nearest_power_of_two(typing: Any, exponent: Any) -> Any:
    """The nearest whole n, and 2^n."""
    fraction, bias, _ = _FORMATS[bits := exponent.dtype.bitwidth]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter, integer = Emitter(context, builder, exponent), ir.IntType(bits)
        # Adding this rounds to a whole number, and leaves n + bias in the last bits.
        shift = emitter.splat(emitter.type.element(1.5 * 2.0**fraction + bias))
        shifted = builder.fadd(values[0], shift)
        last_bits = builder.bitcast(shifted, ir.VectorType(integer, exponent.lanes))
        power = builder.bitcast(builder.shl(last_bits, emitter.splat(integer(fraction))), emitter.type)
        return context.make_tuple(builder, signature.return_type, [builder.fsub(shifted, shift), power])

    return types.UniTuple(exponent, 2)(exponent), emit


@intrinsic
def _rough_log2(typing: Any, x: Any) -> Any:
    """A float's bits, read as a whole number, are its logarithm to within 0.09."""
    fraction, bias, _ = _FORMATS[bits := x.dtype.bitwidth]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = Emitter(context, builder, x)
        whole = builder.sitofp(builder.bitcast(values[0], ir.VectorType(ir.IntType(bits), x.lanes)), emitter.type)
        scale, offset = (emitter.splat(emitter.type.element(number)) for number in (2.0**-fraction, -float(bias)))
        return emitter.call("fma", whole, scale, offset)

    return x(x), emit
