"""The vocabulary of the kernels: pointers, SIMD vectors, and the decorators that compile a function.

Vectors have the arithmetic operators and comparisons, and a number beside one is repeated in every lane. A loop over
an array reads like this, and needs no second loop for a remainder:

    for i in range(0, size, lanes(x)):
        store(out, i, size, 2.0 * load(x, i, size))

An `intrinsic` runs while Numba compiles. It gets the types of its arguments, and returns its signature and a function
that emits its instructions.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import lower_builtin, type_callable

from mpifed.engine.compiled.kernels.emitter import INT32, Emitter, VectorType

Pointer = Any
Vector = Any
Function = Callable[..., Any]
Decorator = Callable[[Function], Function]

OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
# `forceinline` must be given even where it is False, or a function takes on its caller's choice.
kernel: Decorator = numba.njit(forceinline=False, **OPTIONS)
inlined: Decorator = numba.njit(forceinline=True, **OPTIONS)
intrinsic: Decorator = numba_intrinsic

_CACHE_LINE_BITS = 512


@intrinsic
def pointer(typing: Any, array: Any) -> Any:
    """Return a pointer to an array's first element."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def at(typing: Any, start: Any, offset: Any) -> Any:
    """Return a pointer to start[offset]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, offset = values
        return builder.gep(start, [offset])

    return start(start, types.int64), emit


@intrinsic
def lanes(typing: Any, start: Any) -> Any:
    """Return how many of the pointer's values a vector holds."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.IntType(64)(VectorType(start.dtype).lanes)

    return types.int64(start), emit


@intrinsic
def values_a_line(typing: Any, start: Any) -> Any:
    """Return how many of the pointer's values a cache line holds."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.IntType(64)(_CACHE_LINE_BITS // start.dtype.bitwidth)

    return types.int64(start), emit


@intrinsic
def prefetch(typing: Any, start: Any) -> Any:
    """Ask the CPU to bring the pointer's cache line near."""
    for_reading = INT32(0)
    into_first_cache = INT32(3)
    as_data = INT32(1)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        address = builder.bitcast(values[0], cgutils.voidptr_t)
        builder.call(function, [address, for_reading, into_first_cache, as_data])

    return types.void(start), emit


def make_load(fixed_lanes: int | None) -> Function:
    """Return a `load` for vectors with that many lanes, or with the CPU's own number."""

    @intrinsic
    def load(typing: Any, start: Any, i: Any, end: Any) -> Any:
        """Return the vector that begins at start[i], with zeros from start[end] on."""
        vector_type = VectorType(start.dtype, fixed_lanes)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            start, i, end = values
            return Emitter(context, builder, vector_type).load(builder.gep(start, [i]), builder.sub(end, i))

        return vector_type(start, types.int64, types.int64), emit

    return load


load = make_load(None)


@intrinsic
def store(typing: Any, start: Any, i: Any, end: Any, vector: Any) -> Any:
    """Write the vector from start[i] on, but nothing from start[end] on."""
    vector_type = vector

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start, i, end, vector = values
        Emitter(context, builder, vector_type).store(builder.gep(start, [i]), vector, builder.sub(end, i))

    return types.void(start, types.int64, types.int64, vector), emit


@inlined
def load_whole(start: Pointer, i: int) -> Vector:
    """Return the vector that begins at start[i], where it may be read to its end."""
    return load(at(start, i), 0, lanes(start))


@inlined
def store_whole(start: Pointer, i: int, vector: Vector) -> None:
    store(at(start, i), 0, lanes(start), vector)


@intrinsic
def is_float32(typing: Any, like: Any) -> Any:
    """Return whether a vector has single precision, which is known when it is compiled."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant(types.boolean, like.dtype == types.float32)

    return types.boolean(like), emit


@intrinsic
def splat(typing: Any, like: Any, number: Any) -> Any:
    """Return the number in every lane, in the precision of the pointer or vector `like`."""
    vector_type = like if isinstance(like, VectorType) else VectorType(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return Emitter(context, builder, vector_type).as_vector(values[1], number)

    return vector_type(like, number), emit


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c, rounded once."""
    return _common_type(a, b, c)(a, b, c), _lanewise(lambda emitter, a, b, c: emitter.call("fma", a, b, c))


@intrinsic
def sqrt(typing: Any, x: Any) -> Any:
    return x(x), _lanewise(lambda emitter, x: emitter.call("sqrt", x))


@intrinsic
def reverse(typing: Any, x: Any) -> Any:
    """Return the lanes in the opposite order."""
    backwards = list(reversed(range(x.lanes)))
    return x(x), _lanewise(lambda emitter, x: emitter.shuffle(x, x, backwards))


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """Return a in the lanes where the mask holds, and b in the others."""
    return _common_type(a, b)(mask, a, b), _lanewise(lambda emitter, mask, a, b: emitter.builder.select(mask, a, b))


def emit_call(context: Any, builder: Any, address: Any, argument_types: tuple[Any, ...], arguments: list[Any]) -> Any:
    """Call a function that Numba has compiled for just those types, and that returns None. Return its status."""
    function_type = context.call_conv.get_function_type(types.none, argument_types)
    function = builder.inttoptr(address, function_type.as_pointer())
    status, _ = context.call_conv.call_function(builder, function, types.none, argument_types, arguments)
    return status


def _common_type(*operand_types: Any) -> Any:
    """Return the type of the first vector of numbers, or else of the first mask, or else None."""
    vectors = [operand for operand in operand_types if isinstance(operand, VectorType)]
    of_numbers = [vector for vector in vectors if vector.dtype != types.boolean]
    return next(iter(of_numbers or vectors), None)


def _lanewise(instruction: Function) -> Function:
    """Return an `emit` that turns each scalar operand into a vector, and calls `instruction(emitter, *vectors)`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = Emitter(context, builder, _common_type(*signature.args))
        return instruction(emitter, *map(emitter.as_vector, values, signature.args))

    return emit


def _define_operator(function: Any, instruction: Function, gives_mask: bool = False) -> None:
    """Teach Numba an operator between two vectors, or a vector and a number, as `instruction(builder, a, b)`."""

    def result_type(a: Any, b: Any) -> Any:
        common = _common_type(a, b)
        if common and gives_mask:
            return VectorType(types.boolean, common.lanes)
        return common

    type_callable(function)(lambda context: result_type)
    emit = _lanewise(lambda emitter, a, b: instruction(emitter.builder, a, b))
    for operands in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *operands)(emit)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.iadd, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.or_, ir.IRBuilder.or_)
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), gives_mask=True)
_define_operator(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), gives_mask=True)
_define_operator(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), gives_mask=True)
_define_operator(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), gives_mask=True)
