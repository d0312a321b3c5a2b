"""The compiled kernels, from the cache. For each kind of CPU one process compiles them, while the others wait.

Only that process imports Numba.
"""

import hashlib
import logging
import os
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import torch

from mpifed.cache_folder import cache_folder, drafting, one_at_a_time
from mpifed.engine.compiled import cpu, machine_code
from mpifed.engine.compiled.calling import EntryPoint
from mpifed.engine.compiled.kernels import constants
from mpifed.engine.compiled.program import MODULE_OF_KIND, Program

log = logging.getLogger(__name__)

ENTRY_POINTS = "entry_points"
_NUMBAS_SETTINGS = Path(".numba_config.yaml")


class Kernels(NamedTuple):
    """The functions of `kernels.entry_points`."""

    descend: EntryPoint
    differentiate: EntryPoint
    predict: EntryPoint
    add_truncated: EntryPoint


@cache
def load_kernels(precision: torch.dtype) -> Kernels:
    """Return the entry points, compiled for that precision."""
    module = _cached_or_compiled(precision, ENTRY_POINTS)

    def entry_point(name: str) -> EntryPoint:
        function = module[name]
        unpacker = module[f"{name}_unpacker"]
        return EntryPoint(machine_code.load(function), machine_code.load(unpacker), function.word_types)

    return Kernels(*map(entry_point, Kernels._fields))


@cache
def load_layer(precision: torch.dtype, module: str) -> dict[str, int]:
    """Return the addresses of `forward` and `backward` in a module of `kernels.layers`."""
    return {name: machine_code.load(code) for name, code in _cached_or_compiled(precision, module).items()}


def load_all(precision: torch.dtype) -> None:
    """Load the kernels that any network may need."""
    load_kernels(precision)
    for module in dict.fromkeys(MODULE_OF_KIND.values()):
        load_layer(precision, module)


def linked(program: Program, precision: torch.dtype) -> Program:
    """Load the kernels that the program needs, and return it with their addresses."""
    load_kernels(precision)
    layers = program.layers.copy()
    for layer in layers:
        addresses = load_layer(precision, MODULE_OF_KIND[layer["kind"]])
        layer["forward"] = addresses["forward"]
        layer["backward"] = addresses["backward"]
    return program._replace(layers=layers)


def archive_path(dtype: str, module: str) -> Path:
    """Return where the cache keeps a module's kernels. The name holds a digest of all that they depend on.

    Where the package lies, and since when, plays no part. So a new install of the same kernels compiles nothing.
    """
    baked_in = {name: value for name, value in vars(constants).items() if name.isupper()}
    switches = {name: value for name, value in os.environ.items() if name.startswith("NUMBA_")}
    facts = [_compiler_versions(), cpu.description(), sorted(switches.items()), baked_in]
    digest = hashlib.sha256(repr(facts).encode())
    if _NUMBAS_SETTINGS.is_file():
        digest.update(_NUMBAS_SETTINGS.read_bytes())
    here = Path(__file__).parent
    interface = (here / "calling.py", here / "machine_code.py", here / "program.py")
    for source in (*interface, *sorted(here.glob("kernels/**/*.py"))):
        digest.update(source.read_bytes())
    return cache_folder() / "kernels" / f"{dtype}-{module}-{digest.hexdigest()[:20]}.zip"


@cache
def _compiler_versions() -> list[str]:
    return [metadata.version("numba"), metadata.version("llvmlite")]


def _cached_or_compiled(precision: torch.dtype, name: str) -> machine_code.Module:
    dtype = str(precision).removeprefix("torch.")
    archive = archive_path(dtype, name)
    module = machine_code.read_module(archive)
    if module:
        return module
    log.info(f"Compiling the {dtype} kernels of {name} for this kind of CPU. It is done once.")
    with one_at_a_time(archive.with_suffix(".lock")):
        module = machine_code.read_module(archive)  # Another process may have compiled them while this one waited.
        if not module:
            module = _compile(dtype, name)
            _keep(module, archive)
    return module


def _compile(dtype: str, name: str) -> machine_code.Module:
    from mpifed.engine.compiled.kernels.signatures import compile_entry_points, compile_layer

    return compile_entry_points(dtype) if name == ENTRY_POINTS else compile_layer(dtype, name)


def _keep(module: machine_code.Module, archive: Path) -> None:
    """Replace the archive. A cache that cannot be written is no reason to stop a run."""
    try:
        with drafting(archive.parent) as draft:
            machine_code.write_module(module, draft)
            draft.replace(archive)
    except OSError as error:
        log.info(f"They cannot be kept in {archive.parent}: {error.strerror}. MPIFED_CACHE names another folder.")
