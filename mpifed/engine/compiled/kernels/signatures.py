"""The types for which the entry points and the layers are compiled."""

from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba import types

from mpifed.engine.compiled.kernels.batch_pass import BatchPass
from mpifed.engine.compiled.kernels.entry_points import add_truncated, descend, differentiate, predict
from mpifed.engine.compiled.kernels.solver import SolverStep
from mpifed.engine.compiled.kernels.vectors import OPTIONS, Function
from mpifed.engine.compiled.program import (
    LAYER,
    SOLVER,
    ClientArrays,
    Program,
    SampleArrays,
    Workspace,
)


def compile_entry_points(dtype: str) -> SimpleNamespace:
    """Return the entry points by name. Numba takes them from its cache if it finds them there."""
    options = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled = SimpleNamespace()
    for function, signature in _signatures(dtype).items():
        setattr(compiled, function.__name__, numba.njit([signature], **options)(function))
    return compiled


def compile_layer(dtype: str, module: str) -> SimpleNamespace:
    """Return the addresses of a layer's `forward` and `backward`. They hold as long as the result is kept."""
    reals = types.CPointer(numba.from_dtype(np.dtype(dtype)))
    int64s = types.CPointer(types.int64)
    layer = numba.from_dtype(LAYER)
    batch = _tuple_type(BatchPass, reals, counters=int64s, arange=int64s, tables=int64s)
    step = _tuple_type(SolverStep, reals, solver=numba.from_dtype(SOLVER))
    source = import_module(f"mpifed.engine.compiled.kernels.layers.{module}")

    compiled = SimpleNamespace(functions=[])
    for name, arguments in (("forward", (layer, batch)), ("backward", (layer, batch, step))):
        function = numba.njit([types.none(*arguments)], cache=True, **OPTIONS)(getattr(source, name))
        overload = function.overloads[arguments]
        compiled.functions.append(function)
        setattr(compiled, name, overload.library.get_pointer_to_function(overload.fndesc.llvm_func_name))
    return compiled


def _signatures(dtype: str) -> dict[Function, tuple[Any, ...]]:
    """Return the types of each entry point's arguments. In Numba's notation, `[::1]` is a contiguous axis."""
    real = numba.from_dtype(np.dtype(dtype))
    reals = real[::1]
    rows = real[:, :]
    int64 = types.int64
    int64s = int64[::1]
    solver = numba.from_dtype(SOLVER)[::1]
    program = _tuple_type(Program, layers=numba.from_dtype(LAYER)[::1], tables=int64s)
    workspace = _tuple_type(
        Workspace,
        memory=reals,
        gradient_piece=reals,
        zeros=reals,
        arange=int64s,
        solver_state=real[:, ::1],
        order=int64s,
    )
    samples = _tuple_type(
        SampleArrays,
        floats=reals,
        raw_bytes=types.uint8[::1],
        mean=reals,
        gain=reals,
        labels=int64s,
        real_targets=types.float64[::1],
    )
    clients = _tuple_type(
        ClientArrays, keys=types.uint64[::1], steps=int64s, batch_sizes=int64s, sizes=int64s, starts=int64s, rows=int64s
    )
    block = types.Tuple((rows, rows, int64[:, :], reals))
    kept = types.Tuple((rows, rows, int64s))
    common = (program, workspace, samples)
    return {
        descend: (*common, clients, solver, block, rows, rows, kept, reals, reals, int64, int64, int64),
        differentiate: (*common, int64s, solver, block, rows, reals, reals, int64, types.boolean),
        predict: (*common, int64s, block, real[:, :, ::1]),
        add_truncated: (int64s, rows, reals),
    }


def _tuple_type(named_tuple: Any, usual: Any = None, /, **named_types: Any) -> Any:
    """Return Numba's type of a named tuple. Its scalars are as annotated, and other fields are `usual` or named."""
    fields = [
        numba.typeof(hint()) if hint in (int, float, bool) else named_types.get(name, usual)
        for name, hint in named_tuple.__annotations__.items()
    ]
    return types.BaseTuple.from_types(fields, named_tuple)
