"""Choosing the engine by a rule and never by timing, since the choice changes the last bits of a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from mpifed.engine.base import Engine
from mpifed.engine.compiled.arguments import workspace_bytes
from mpifed.engine.compiled.engine import CompiledEngine, add_compiled
from mpifed.engine.compiled.loading import linked
from mpifed.engine.compiled.translation import translate
from mpifed.engine.graph import LayerCall, Unrecognized
from mpifed.engine.loader import BatchLoader
from mpifed.engine.recognition import recognize
from mpifed.engine.single import SingleEngine
from mpifed.engine.stacked.engine import StackedEngine
from mpifed.engine.stacked.translation import stack
from mpifed.engine.vmapped.engine import VmappedEngine
from mpifed.errors import BadInput
from mpifed.models.model import Model

_MOST_STACKED_ACTIVATIONS = 150_000
"""With more values than this for a sample, torch's own convolutions are as fast as the stacked ones."""


@dataclass(frozen=True)
class EngineChoice:
    """The engine that a run will use, and why. Choosing allocates and compiles nothing."""

    name: str
    reason: str
    start: Callable[[BatchLoader], Engine]
    prepare: Callable[[], object] = lambda: None
    """Does what may take long, and is better done before the first round."""
    adder: Callable[[Tensor, Tensor, Tensor], None] | None = None
    """A faster `exact_sum.add_truncated`, with the same result."""
    kernel_bytes: int = 0
    """The memory that its compiled kernels take, as measured."""
    workspace_bytes: Callable[[int], int] = lambda batch_size: 0
    """The memory in which it works on a batch of that size, whatever the block."""
    uses_autograd: bool = False
    """If so, torch holds a batch's activations, and the engine does not count them."""
    start_for_check: Callable[[BatchLoader], Engine] | None = None
    """Starts it for a comparison with the single engine, if it depends on a device or on the user's module."""


def choose_engine(
    wanted: str, model: Model, input_shape: Sequence[int], for_gpu: bool = False, is_asynchronous: bool = False
) -> EngineChoice:
    """Return the engine for `run.engine = wanted`. With `for_gpu`, a machine without a GPU chooses as if it had one."""
    on_cpu = model.device.type == "cpu" and not for_gpu
    if wanted == "single":
        return _single(model, "run.engine asks for it")
    if model.autocasts:
        return _single(model, "no other has bfloat16")
    if wanted == "compiled" and not on_cpu:
        raise BadInput("run.engine is compiled, which is for CPUs. Set run.engine = auto, or run.device = cpu.")
    if wanted == "vmapped":
        return _vmapped(model, on_cpu, "run.engine asks for it")
    try:
        calls = recognize(model, input_shape)
        if on_cpu and wanted != "stacked":
            return _compiled(calls, model)
        stacked = _stacked(calls, model, on_cpu, is_asked_for=wanted == "stacked")
        if stacked:
            return stacked
        reason = "convolutions this large gain nothing from the stacked layers"
    except Unrecognized as obstacle:
        reason = f"the model is no graph of known layers, because {obstacle}"
        if wanted != "auto":
            raise BadInput(f"run.engine is {wanted}, but {reason}. Set run.engine = auto.") from None
    # An asynchronous run keeps many GPUs busy only by training ahead, which needs blocks of one.
    return _single(model, reason) if on_cpu or is_asynchronous else _vmapped(model, on_cpu, reason)


def _single(model: Model, reason: str) -> EngineChoice:
    return EngineChoice("single", reason, start=partial(SingleEngine, model), uses_autograd=True)


def _compiled(calls: Sequence[LayerCall], model: Model) -> EngineChoice:
    program = translate(calls, model)
    return EngineChoice(
        "compiled",
        "every layer has a kernel",
        start=partial(CompiledEngine, program, model),
        prepare=partial(linked, program, model.dtype),
        adder=add_compiled,
        kernel_bytes=10**7,
        workspace_bytes=partial(workspace_bytes, program, model.layout.size, model.dtype),
    )


def _stacked(calls: Sequence[LayerCall], model: Model, on_cpu: bool, is_asked_for: bool) -> EngineChoice | None:
    network = stack(calls)
    convolves = any(call.name == "conv2d" for call in calls)
    if convolves and network.activations > _MOST_STACKED_ACTIVATIONS and not is_asked_for:
        return None
    start = partial(StackedEngine, network, model, on_cpu)
    return EngineChoice("stacked", "every layer has a stacked form", start, start_for_check=None if on_cpu else start)


def _vmapped(model: Model, on_cpu: bool, reason: str) -> EngineChoice:
    start = partial(VmappedEngine, model, on_cpu)
    return EngineChoice("vmapped", reason, start, start_for_check=partial(start, may_fall_back=False))
