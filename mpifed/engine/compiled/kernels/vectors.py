"""Pointers and SIMD vectors for Numba, whose own vectorizer cannot keep a tile of sums in registers.

Vectors have the arithmetic operators and comparisons, and a number beside one is repeated in every lane.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable

from mpifed.engine.compiled.cpu import vector_bits

Pointer = Any
Vector = Any
Function = Callable[..., Any]

_BITS = vector_bits()
_INT32 = ir.IntType(32)
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel: Callable[[Function], Function] = numba.njit(forceinline=False, **_OPTIONS)  # or its caller's choice holds
inlined: Callable[[Function], Function] = numba.njit(forceinline=True, **_OPTIONS)
intrinsic: Callable[[Function], Function] = numba_intrinsic


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int | None = None) -> None:
        self.dtype, self.lanes = dtype, lanes or _BITS // dtype.bitwidth
        super().__init__(f"vector({self.lanes} x {dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes))


class Emitter:
    """Writes LLVM instructions on vectors of one type."""

    def __init__(self, context: Any, builder: Any, kind: VectorType) -> None:
        self.context, self.builder, self.kind = context, builder, kind
        self.type = context.get_value_type(kind)
        self.zeros = ir.Constant(self.type, None)
        self._suffix = f"v{kind.lanes}{self.type.element.intrinsic_name}"

    def splat(self, scalar: Any) -> Any:
        blank = ir.Constant(ir.VectorType(scalar.type, self.kind.lanes), None)
        return self.shuffle(self.builder.insert_element(blank, scalar, _INT32(0)), blank, [0] * self.kind.lanes)

    def operand(self, value: Any, kind: Any) -> Any:
        if isinstance(kind, VectorType):
            return value
        return self.splat(self.context.cast(self.builder, value, kind, self.kind.dtype))

    def shuffle(self, first: Any, second: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes))

    def call(self, name: str, *arguments: Any) -> Any:
        return self._declared(f"llvm.{name}.{self._suffix}", self.type, arguments)

    def totals(self, vectors: list[Any]) -> list[Any]:
        """The sum of each one's lanes: the upper half is added to the lower, until one lane is left."""
        side, count, half = self.kind.lanes, len(vectors), self.kind.lanes
        while half := half // 2:
            lower, upper = ([lane for lane in range(2 * side) if lane & half == bit] for bit in (0, half))
            pairs = itertools.zip_longest(vectors[::2], vectors[1::2], fillvalue=self.zeros)
            vectors = [self.builder.fadd(self.shuffle(*pair, lower), self.shuffle(*pair, upper)) for pair in pairs]
        return [self.builder.extract_element(vectors[number // side], _INT32(number % side)) for number in range(count)]

    def load(self, pointer: Any, count: Any = None) -> Any:
        """The first `count` lanes, with zeros in the others."""
        pointer, builder = self.builder.bitcast(pointer, self.type.as_pointer()), self.builder
        if count is None:
            return builder.load(pointer, align=1)
        with builder.if_else(self._fills(count), likely=True) as (whole, part):
            with whole:
                first = builder.load(pointer, align=1), builder.block
            with part:
                arguments = (pointer, _INT32(1), self._mask(count), self.zeros)
                second = self._declared(f"llvm.masked.load.{self._suffix}.p0", self.type, arguments), builder.block
        loaded = builder.phi(self.type)
        for value, block in (first, second):
            loaded.add_incoming(value, block)
        return loaded

    def store(self, pointer: Any, vector: Any, count: Any = None) -> None:
        pointer, builder = self.builder.bitcast(pointer, self.type.as_pointer()), self.builder
        if count is None:
            builder.store(vector, pointer, align=1)
            return
        with builder.if_else(self._fills(count), likely=True) as (whole, part):
            with whole:
                builder.store(vector, pointer, align=1)
            with part:
                arguments = (vector, pointer, _INT32(1), self._mask(count))
                self._declared(f"llvm.masked.store.{self._suffix}.p0", ir.VoidType(), arguments)

    def _fills(self, count: Any) -> Any:
        return self.builder.icmp_signed(">=", count, count.type(self.kind.lanes))

    def _mask(self, count: Any) -> Any:
        places = ir.Constant(ir.VectorType(_INT32, self.kind.lanes), list(range(self.kind.lanes)))
        return self.builder.icmp_signed("<", places, self.splat(self.builder.trunc(count, _INT32)))

    def _declared(self, name: str, result: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)


@intrinsic
def pointer(typing: Any, array: Any) -> Any:
    """To an array's first element."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def at(typing: Any, start: Any, offset: Any) -> Any:
    return start(start, types.int64), lambda context, builder, signature, values: builder.gep(values[0], values[1:])


@intrinsic
def lanes(typing: Any, start: Any) -> Any:
    """How many of the pointer's values a vector holds."""
    return types.int64(start), lambda *_: ir.IntType(64)(VectorType(start.dtype).lanes)


@intrinsic
def prefetch(typing: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, into_first_cache, as_data = map(_INT32, (0, 3, 1))
        builder.call(function, [builder.bitcast(values[0], cgutils.voidptr_t), for_reading, into_first_cache, as_data])

    return types.void(start), emit


def loader(fixed_lanes: int | None) -> Function:
    @intrinsic
    def load(typing: Any, start: Any, place: Any, end: Any) -> Any:
        """The vector at `place`, with zeros from `end` on."""
        kind = VectorType(start.dtype, fixed_lanes)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            start, place, end = values
            return Emitter(context, builder, kind).load(builder.gep(start, [place]), builder.sub(end, place))

        return kind(start, types.int64, types.int64), emit

    return load


load = loader(None)


@intrinsic
def store(typing: Any, start: Any, place: Any, end: Any, vector: Any) -> Any:
    """Nothing is written from `end` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, place, end, vector = values
        Emitter(context, builder, signature.args[3]).store(builder.gep(start, [place]), vector, builder.sub(end, place))

    return types.void(start, types.int64, types.int64, vector), emit


@intrinsic
def splat(typing: Any, like: Any, number: Any) -> Any:
    """`number` in every lane, in the type of the pointer or vector `like`."""
    kind = like if isinstance(like, VectorType) else VectorType(like.dtype)
    return kind(like, number), lambda context, builder, _, values: Emitter(context, builder, kind).operand(
        values[1], number
    )


def _lanewise(instruction: Callable[..., Any]) -> Function:
    """For `instruction(emitter, *vectors)`. A mask may come first, and numbers anywhere."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = Emitter(context, builder, _widest(signature.args))
        return instruction(emitter, *map(emitter.operand, values, signature.args))

    return emit


def _widest(kinds: Any) -> Any:
    vectors = [kind for kind in kinds if isinstance(kind, VectorType)]
    return next((kind for kind in vectors if kind.dtype != types.boolean), vectors[0] if vectors else None)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c, rounded once."""
    return _widest((a, b, c))(a, b, c), _lanewise(lambda emitter, *vectors: emitter.call("fma", *vectors))


@intrinsic
def sqrt(typing: Any, x: Any) -> Any:
    return x(x), _lanewise(lambda emitter, x: emitter.call("sqrt", x))


@intrinsic
def reverse(typing: Any, x: Any) -> Any:
    return x(x), _lanewise(lambda emitter, x: emitter.shuffle(x, x, list(range(emitter.kind.lanes))[::-1]))


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    return _widest((a, b))(mask, a, b), _lanewise(lambda emitter, *vectors: emitter.builder.select(*vectors))


def _define(function: Any, instruction: Callable[..., Any], gives_mask: bool = False) -> None:
    def result(a: Any, b: Any) -> Any:
        kind = _widest((a, b))
        return VectorType(types.boolean, kind.lanes) if kind and gives_mask else kind

    type_callable(function)(lambda context: result)
    for operands in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *operands)(_lanewise(lambda emitter, a, b: instruction(emitter.builder, a, b)))


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.iadd, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.or_, ir.IRBuilder.or_)
_define(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), gives_mask=True)
_define(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), gives_mask=True)
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), gives_mask=True)
_define(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), gives_mask=True)
