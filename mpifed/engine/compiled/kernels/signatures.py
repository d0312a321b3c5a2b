"""Compiling the entry points and the layers, and the types for which that is done."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numba
import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype

from mpifed.engine.compiled.calling import WordType
from mpifed.engine.compiled.kernels.batch_pass import BatchPass
from mpifed.engine.compiled.kernels.entry_points import add_truncated, descend, differentiate, predict
from mpifed.engine.compiled.kernels.solver import SolverStep
from mpifed.engine.compiled.kernels.unpacking import make_unpacker
from mpifed.engine.compiled.kernels.vectors import OPTIONS, Function
from mpifed.engine.compiled.machine_code import MachineCode, Module
from mpifed.engine.compiled.program import (
    LAYER,
    SOLVER,
    BlockArrays,
    ClientArrays,
    KeptState,
    Program,
    SampleArrays,
    Workspace,
)


def compile_entry_points(dtype: str) -> Module:
    """Return the entry points, each with the function that unpacks its arguments."""
    module = {}
    for function, arguments in _signatures(dtype).items():
        name = function.__name__
        module[name] = _compile(function, arguments)._replace(word_types=tuple(_word_types(arguments)))
        module[f"{name}_unpacker"] = _compile(make_unpacker(arguments), (types.int64, types.int64))
    return module


def compile_layer(dtype: str, module: str) -> Module:
    """Return a layer's `forward` and `backward`."""
    reals = types.CPointer(numba.from_dtype(np.dtype(dtype)))
    int64s = types.CPointer(types.int64)
    layer = numba.from_dtype(LAYER)
    batch = _tuple_type(BatchPass, reals, counters=int64s, arange=int64s, tables=int64s)
    step = _tuple_type(SolverStep, reals, solver=numba.from_dtype(SOLVER))
    source = import_module(f"mpifed.engine.compiled.kernels.layers.{module}")
    return {
        "forward": _compile(source.forward, (layer, batch)),
        "backward": _compile(source.backward, (layer, batch, step)),
    }


def _compile(function: Function, arguments: tuple[Any, ...]) -> MachineCode:
    compiled = numba.njit([types.none(*arguments)], **OPTIONS)(function).overloads[arguments]
    _, _, (object_file, _) = compiled.library.serialize_using_object_code()
    return MachineCode(object_file, compiled.fndesc.llvm_func_name)


def _word_types(kind: Any) -> Iterator[WordType]:
    """Yield the type of each number and array in a value."""
    if isinstance(kind, tuple | types.BaseTuple):
        for member in kind:
            yield from _word_types(member)
    elif isinstance(kind, types.Array):
        yield WordType(as_dtype(kind.dtype), kind.ndim, kind.is_c_contig)
    else:
        yield WordType(as_dtype(kind), axes=0, is_contiguous=False)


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
    block = _tuple_type(BlockArrays, y=rows, floats=rows, integers=int64[:, :], constants=reals)
    kept = _tuple_type(KeptState, m=rows, v=rows, steps=int64s)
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
