"""exp, log and tanh from the four basic operations, since a library's last bits differ from CPU to CPU."""

import math
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from mpifed.engine.compiled.kernels.emitter import Emitter
from mpifed.engine.compiled.kernels.vectors import Vector, fma, inlined, intrinsic, splat, where

# ln 2 is the sum of these two. The head has so few bits that its multiples are exact.
_LN2_HEAD = 0.693359375
_LN2_TAIL = -2.1219444005469058e-4
_LOG2_E = 1 / math.log(2)
_LEAST_EXPONENT = -69.0
"""Below this, exp is 0. It is 1e-30 there, and going on would give subnormal gradients, which are slow."""


class _FloatFormat(NamedTuple):
    fraction_bits: int
    exponent_bias: int
    series_degree: int
    """The degree at which exp's series has converged to this precision."""


_FORMATS = {32: _FloatFormat(23, 127, 7), 64: _FloatFormat(52, 1023, 13)}


@inlined
def exp(x: Vector) -> Vector:
    """Return exp(x) = 2^n + 2^n (exp(r) - 1), for x up to 80."""
    power, expm1_r = _exp_parts(x)
    return fma(power, expm1_r, power)


@inlined
def log(x: Vector) -> Vector:
    """Return log(x), for x from 1 to 1e30.

    Halley's method, y <- y + 2 (x - exp y) / (x + exp y), triples the correct digits in each step.
    """
    y = _rough_log2(x) / _LOG2_E
    for _ in range(3):
        exp_y = exp(y)
        y += 2.0 * (x - exp_y) / (x + exp_y)
    return y


@inlined
def tanh(x: Vector) -> Vector:
    """Return tanh(x), from tanh(-|x|) = m / (m + 2) with m = exp(-2 |x|) - 1. Unlike exp, m keeps its digits near 0."""
    power, expm1_r = _exp_parts(where(x < 0.0, 2.0 * x, -2.0 * x))
    m = fma(power, expm1_r, power - 1.0)
    negative = m / (m + 2.0)
    return where(x < 0.0, negative, 0.0 - negative)


@inlined
def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """Return 2^n and exp(r) - 1, where x = n ln 2 + r and n is whole (Cody and Waite's range reduction)."""
    n, power = _nearest_power_of_two(x * _LOG2_E)
    r = fma(n, -_LN2_TAIL, fma(n, -_LN2_HEAD, x))
    expm1_r = _expm1_series(r)
    vanishes = x < _LEAST_EXPONENT
    return where(vanishes, 0.0, power), where(vanishes, splat(x, 0.0), expm1_r)


@intrinsic
def _expm1_series(typing: Any, r: Any) -> Any:
    """Return r + r^2 / 2! + r^3 / 3! + ..., by Horner's rule."""
    highest = _FORMATS[r.dtype.bitwidth].series_degree

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = Emitter(context, builder, r)
        series = emitter.zeros
        for degree in range(highest, 0, -1):
            series = emitter.call("fma", series, values[0], emitter.constant(1 / math.factorial(degree)))
        return builder.fmul(series, values[0])

    return r(r), emit


@intrinsic
def _nearest_power_of_two(typing: Any, exponent: Any) -> Any:
    """Return the whole number n that is nearest to the exponent, and 2^n."""
    integer = ir.IntType(exponent.dtype.bitwidth)
    fraction_bits, bias, _ = _FORMATS[exponent.dtype.bitwidth]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = Emitter(context, builder, exponent)
        # Adding this rounds to a whole number, and leaves n + bias in the last bits.
        shift = emitter.constant(1.5 * 2.0**fraction_bits + bias)
        shifted = builder.fadd(values[0], shift)
        bits = builder.bitcast(shifted, ir.VectorType(integer, exponent.lanes))
        in_exponent_field = builder.shl(bits, emitter.splat(integer(fraction_bits)))
        power = builder.bitcast(in_exponent_field, emitter.type)
        n = builder.fsub(shifted, shift)
        return context.make_tuple(builder, signature.return_type, [n, power])

    return types.UniTuple(exponent, 2)(exponent), emit


@intrinsic
def _rough_log2(typing: Any, x: Any) -> Any:
    """Return log2(x) to within 0.09, as bits / 2^fraction_bits - bias, where `bits` is x read as a whole number."""
    integer = ir.IntType(x.dtype.bitwidth)
    fraction_bits, bias, _ = _FORMATS[x.dtype.bitwidth]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = Emitter(context, builder, x)
        bits = builder.bitcast(values[0], ir.VectorType(integer, x.lanes))
        as_number = builder.sitofp(bits, emitter.type)
        return emitter.call("fma", as_number, emitter.constant(2.0**-fraction_bits), emitter.constant(-float(bias)))

    return x(x), emit
