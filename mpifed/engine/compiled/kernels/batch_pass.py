"""One batch on its way through the network, forward and back."""

from typing import NamedTuple

from mpifed.engine.compiled.kernels.arrays import padded
from mpifed.engine.compiled.kernels.vectors import Pointer, at, inlined, pointer
from mpifed.engine.compiled.program import Program, Workspace


class BatchPass(NamedTuple):
    """What each layer gets beside its own record: the client's parameters, the batch's size and the workspace."""

    parameters: Pointer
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
    patch_offsets: Pointer
    masks: Pointer
    is_training: bool


@inlined
def begin_pass(
    program: Program, workspace: Workspace, parameters: Pointer, size: int, masks: Pointer, is_training: bool
) -> BatchPass:
    """Return the pass of a batch of `size` samples. Images get no padding, so that their rows stay contiguous."""
    memory = pointer(workspace.memory)
    capacity = workspace.capacity
    pitch = size if program.has_images else padded(size, memory)
    return BatchPass(
        parameters=parameters,
        size=size,
        pitch=pitch,
        capacity=capacity,
        memory=memory,
        samples=at(memory, program.samples_region * capacity),
        scratch=at(memory, program.scratch_region * capacity),
        gradient_piece=pointer(workspace.gradient_piece),
        zeros=pointer(workspace.zeros),
        arange=pointer(workspace.arange),
        patch_offsets=pointer(program.patch_offsets),
        masks=masks,
        is_training=is_training,
    )


@inlined
def region(batch: BatchPass, offset: int) -> Pointer:
    """Return a region of the workspace, such as a layer's output. Its offset is counted in values for one sample."""
    return at(batch.memory, offset * batch.capacity)
