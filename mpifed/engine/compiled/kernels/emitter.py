"""A SIMD vector type for Numba, and the LLVM instructions that work on it.

Numba's own vectorizer cannot keep a tile of sums in registers, so the kernels say which values form a vector.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from mpifed.engine.compiled.cpu import vector_bits

VECTOR_BITS = vector_bits()
INT32 = ir.IntType(32)


class VectorType(types.Type):
    """A vector of `lanes` numbers. By default it has as many as fill one of the CPU's registers."""

    def __init__(self, dtype: Any, lanes: int | None = None) -> None:
        self.dtype = dtype
        self.lanes = lanes or VECTOR_BITS // dtype.bitwidth
        super().__init__(f"vector({self.lanes} x {dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba that LLVM holds a `VectorType` as a vector of its own."""

    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, vector_type.lanes))


class Emitter:
    """Writes LLVM instructions on vectors of one type. Its methods take and return LLVM's values."""

    def __init__(self, context: Any, builder: Any, vector_type: VectorType) -> None:
        self.builder = builder
        self.lanes = vector_type.lanes
        self.type = context.get_value_type(vector_type)
        self.zeros = ir.Constant(self.type, None)
        self._context = context
        self._dtype = vector_type.dtype
        self._suffix = f"v{self.lanes}{self.type.element.intrinsic_name}"

    def splat(self, scalar: Any) -> Any:
        """Return the scalar in every lane."""
        blank = ir.Constant(ir.VectorType(scalar.type, self.lanes), None)
        in_first_lane = self.builder.insert_element(blank, scalar, INT32(0))
        return self.shuffle(in_first_lane, blank, [0] * self.lanes)

    def constant(self, number: float) -> Any:
        """Return a Python number in every lane."""
        return self.splat(self.type.element(number))

    def as_vector(self, value: Any, numba_type: Any) -> Any:
        """Return a vector as it is, and a scalar in the vector's precision in every lane."""
        if isinstance(numba_type, VectorType):
            return value
        return self.splat(self._context.cast(self.builder, value, numba_type, self._dtype))

    def shuffle(self, first: Any, second: Any, lanes: list[int]) -> Any:
        """Return those lanes of the two vectors laid end to end."""
        chosen = ir.Constant(ir.VectorType(INT32, len(lanes)), lanes)
        return self.builder.shuffle_vector(first, second, chosen)

    def call(self, name: str, *vectors: Any) -> Any:
        """Apply one of LLVM's functions, such as `fma`, lane by lane."""
        return self._call_intrinsic(f"llvm.{name}.{self._suffix}", self.type, vectors)

    def totals(self, vectors: list[Any]) -> list[Any]:
        """Return the sum of each vector's lanes. The upper half is added to the lower, until one lane is left.

        Each halving packs two vectors into one, so that no lane is idle.
        """
        count = len(vectors)
        half = self.lanes // 2
        while half:
            lower = [lane for lane in range(2 * self.lanes) if not lane & half]
            upper = [lane for lane in range(2 * self.lanes) if lane & half]
            pairs = itertools.zip_longest(vectors[::2], vectors[1::2], fillvalue=self.zeros)
            vectors = [self.builder.fadd(self.shuffle(*pair, lower), self.shuffle(*pair, upper)) for pair in pairs]
            half //= 2
        places = [divmod(number, self.lanes) for number in range(count)]
        return [self.builder.extract_element(vectors[vector], INT32(lane)) for vector, lane in places]

    def load(self, pointer: Any, count: Any = None) -> Any:
        """Read a vector. With `count`, only that many lanes are read, and the others are 0."""
        builder = self.builder
        pointer = builder.bitcast(pointer, self.type.as_pointer())
        if count is None:
            return builder.load(pointer, align=1)
        with builder.if_else(self._fills_all_lanes(count), likely=True) as (if_whole, if_part):
            with if_whole:
                whole = builder.load(pointer, align=1)
                whole_block = builder.block
            with if_part:
                arguments = (pointer, INT32(1), self._first_lanes(count), self.zeros)
                part = self._call_intrinsic(f"llvm.masked.load.{self._suffix}.p0", self.type, arguments)
                part_block = builder.block
        loaded = builder.phi(self.type)
        loaded.add_incoming(whole, whole_block)
        loaded.add_incoming(part, part_block)
        return loaded

    def store(self, pointer: Any, vector: Any, count: Any = None) -> None:
        """Write a vector. With `count`, only that many lanes are written."""
        builder = self.builder
        pointer = builder.bitcast(pointer, self.type.as_pointer())
        if count is None:
            builder.store(vector, pointer, align=1)
            return
        with builder.if_else(self._fills_all_lanes(count), likely=True) as (if_whole, if_part):
            with if_whole:
                builder.store(vector, pointer, align=1)
            with if_part:
                arguments = (vector, pointer, INT32(1), self._first_lanes(count))
                self._call_intrinsic(f"llvm.masked.store.{self._suffix}.p0", ir.VoidType(), arguments)

    def new_sum(self) -> Any:
        """Return a variable for a running sum, set to 0. LLVM keeps it in a register."""
        return cgutils.alloca_once_value(self.builder, self.zeros)

    def add_product(self, running_sum: Any, a: Any, b: Any) -> None:
        """Add a * b to a variable from `new_sum`, with one rounding."""
        self.builder.store(self.call("fma", a, b, self.builder.load(running_sum)), running_sum)

    @contextmanager
    def rolled_loop(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        """Give the index of a loop that LLVM may not unroll. It would then run out of registers for a tile's sums."""
        builder = self.builder
        module = builder.module
        with cgutils.for_range_slice(builder, start, stop, start.type(step)) as (index, _):
            yield index
            last_block = builder.block
        # LLVM wants a loop's options in a node whose first item is the node itself.
        stays_rolled = module.add_metadata(["llvm.loop.unroll.disable"])
        options = ir.MDValue(module, [], name=str(len(module.metadata)))
        options.operands = (options, stays_rolled)
        last_block.terminator.set_metadata("llvm.loop", options)

    def _fills_all_lanes(self, count: Any) -> Any:
        return self.builder.icmp_signed(">=", count, count.type(self.lanes))

    def _first_lanes(self, count: Any) -> Any:
        """Return the mask of the first `count` lanes."""
        lane_numbers = ir.Constant(ir.VectorType(INT32, self.lanes), list(range(self.lanes)))
        return self.builder.icmp_signed("<", lane_numbers, self.splat(self.builder.trunc(count, INT32)))

    def _call_intrinsic(self, name: str, result_type: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, name)
        return self.builder.call(function, arguments)
