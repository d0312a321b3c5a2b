"""One batch on its way through the network."""

from typing import NamedTuple

from mpifed.engine.compiled.kernels.arrays import padded
from mpifed.engine.compiled.kernels.vectors import Pointer, at, inlined, pointer
from mpifed.engine.compiled.program import Program, Workspace


class BatchPass(NamedTuple):
    parameters: Pointer
    size: int
    """Samples in the batch."""
    pitch: int
    """From one feature to the next. Columns past `size` reach no gradient."""
    capacity: int
    memory: Pointer
    samples: Pointer
    """The inputs with the batch first, in rows of whole vectors."""
    scratch: Pointer
    piece: Pointer
    """For a part of the gradient, on its way to the solver."""
    zeros: Pointer
    counting: Pointer
    tables: Pointer
    masks: Pointer
    trains: bool


@inlined
def begin_pass(
    program: Program, space: Workspace, parameters: Pointer, size: int, masks: Pointer, trains: bool
) -> BatchPass:
    memory, capacity = pointer(space.memory), space.capacity
    return BatchPass(
        parameters,
        size,
        size if program.has_images else padded(size, memory),
        capacity,
        memory,
        at(memory, program.samples * capacity),
        at(memory, program.scratch * capacity),
        pointer(space.piece),
        pointer(space.zeros),
        pointer(space.counting),
        pointer(program.tables),
        masks,
        trains,
    )


@inlined
def region(run: BatchPass, offset: int) -> Pointer:
    return at(run.memory, offset * run.capacity)
