"""One batch on its way through the network, forward and back."""

from typing import Any, NamedTuple

from mpifed.engine.compiled.kernels.arrays import padded
from mpifed.engine.compiled.kernels.vectors import Pointer, at, inlined, pointer
from mpifed.engine.compiled.program import BlockArrays, Program, Workspace
from mpifed.ragged import Array


class BatchPass(NamedTuple):
    """What each layer gets beside its own record: the client's parameters, the batch's size and the workspace."""

    parameters: Pointer
    constants: Pointer
    """The frozen parameters."""
    statistics: Pointer
    """The client's float buffers, as `counters` are its integer ones."""
    counters: Pointer
    size: int
    """The number of samples in the batch."""
    pitch: int
    """The distance from one feature to the next. Columns past `size` reach no gradient."""
    capacity: int
    memory: Pointer
    samples: Pointer
    """The network's inputs as [batch, features], in rows of whole vectors."""
    scratch: Pointer
    gradient_piece: Pointer
    zeros: Pointer
    arange: Pointer
    tables: Pointer
    masks: Pointer
    is_training: bool


@inlined
def begin_pass(
    program: Program,
    workspace: Workspace,
    block: BlockArrays,
    client: int,
    size: int,
    masks: Pointer,
    is_training: bool,
) -> BatchPass:
    """Return the pass of a client's batch of `size` samples."""
    memory = pointer(workspace.memory)
    capacity = workspace.capacity
    pitch = padded(size, memory) if program.pads_batches else size
    return BatchPass(
        parameters=row_of(block.y, client),
        constants=pointer(block.constants),
        statistics=row_of(block.floats, client),
        counters=row_of(block.integers, client),
        size=size,
        pitch=pitch,
        capacity=capacity,
        memory=memory,
        samples=at(memory, program.samples_region * capacity),
        scratch=at(memory, program.scratch_region * capacity),
        gradient_piece=pointer(workspace.gradient_piece),
        zeros=pointer(workspace.zeros),
        arange=pointer(workspace.arange),
        tables=pointer(program.tables),
        masks=masks,
        is_training=is_training,
    )


@inlined
def row_of(matrix: Array, row: int) -> Pointer:
    return at(pointer(matrix), row * matrix.strides[0] // matrix.itemsize)


@inlined
def weights_of(layer: Any, batch: BatchPass) -> Pointer:
    return at(batch.parameters if layer.trains_weight else batch.constants, layer.weight)


@inlined
def region(batch: BatchPass, offset: int) -> Pointer:
    """Return a region of the workspace, such as a layer's output. Its offset is counted in values for one sample."""
    return at(batch.memory, offset * batch.capacity)
