"""The compiled kernels, from the cache. For each kind of CPU one process compiles them, while the others wait.

Numba's own cache files are kept in a zip archive for each module, whose checksums reveal damage. Each process
unpacks it into a private folder, so that Numba never writes where another process reads.
"""

import hashlib
import logging
import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from mpifed.cache_folder import cache_folder, drafting, one_at_a_time
from mpifed.engine.compiled.program import MODULE_OF_KIND, Program

log = logging.getLogger(__name__)

ENTRY_POINTS = "entry_points"


@cache
def load_kernels(precision: torch.dtype) -> SimpleNamespace:
    """Return the functions of `kernels.entry_points` by name, compiled for that precision."""
    return _load(precision, ENTRY_POINTS)


@cache
def load_layer(precision: torch.dtype, module: str) -> SimpleNamespace:
    """Return the addresses of `forward` and `backward` in a module of `kernels.layers`."""
    return _load(precision, module)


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
        compiled = load_layer(precision, MODULE_OF_KIND[layer["kind"]])
        layer["forward"] = compiled.forward
        layer["backward"] = compiled.backward
    return program._replace(layers=layers)


def _load(precision: torch.dtype, module: str) -> SimpleNamespace:
    dtype = str(precision).removeprefix("torch.")
    archive = archive_path(dtype, module)
    with tempfile.TemporaryDirectory(prefix="mpifed-") as private:
        if not _unpack(archive, private):
            log.info(f"Compiling the {dtype} kernels of {module} for this kind of CPU. It is done once.")
            with one_at_a_time(archive.with_suffix(".lock")):
                if not _unpack(archive, private):  # Another process may have compiled them while this one waited.
                    kernels = _load_or_compile(dtype, module, private)
                    _pack(private, archive)
                    return kernels
        return _load_or_compile(dtype, module, private)


def archive_path(dtype: str, module: str) -> Path:
    """Return where the cache keeps a module's kernels. The name holds a digest of all that they depend on.

    Where the package lies, and since when, plays no part. So a new install of the same kernels compiles nothing.
    """
    import numba

    from mpifed.engine.compiled import cpu
    from mpifed.engine.compiled.kernels import constants

    baked_in = {name: value for name, value in vars(constants).items() if name.isupper()}
    switches = {name: value for name, value in os.environ.items() if name.startswith("NUMBA_")}
    switches.pop("NUMBA_DEBUG_CACHE", None)  # It only prints what the cache does.
    facts = [numba.__version__, sys.version, cpu.description(), sorted(switches.items()), baked_in]
    digest = hashlib.sha256(repr(facts).encode())
    here = Path(__file__).parent
    for source in (here / "locator.py", here / "program.py", *sorted(here.glob("kernels/**/*.py"))):
        digest.update(source.read_bytes())
    return cache_folder() / "kernels" / f"{dtype}-{module}-{digest.hexdigest()[:20]}.zip"


def _load_or_compile(dtype: str, module: str, folder: str) -> SimpleNamespace:
    """Have Numba load the kernels from the folder, or else compile them into it."""
    import numba

    from mpifed.engine.compiled.kernels.signatures import compile_entry_points, compile_layer

    config: Any = numba.config
    usual_folder = config.CACHE_DIR
    usual_locators = config.CACHE_LOCATOR_CLASSES
    config.CACHE_DIR = folder
    config.CACHE_LOCATOR_CLASSES = "mpifed.engine.compiled.locator.ContentLocator"
    try:
        return compile_entry_points(dtype) if module == ENTRY_POINTS else compile_layer(dtype, module)
    finally:
        config.CACHE_DIR = usual_folder
        config.CACHE_LOCATOR_CLASSES = usual_locators


def _unpack(archive: Path, folder: str) -> bool:
    """Return whether the archive could be unpacked. If it is missing or damaged, the folder is left empty."""
    try:
        shutil.unpack_archive(archive, folder)
    except Exception:  # A damaged zip file raises errors of many types.
        shutil.rmtree(folder)
        Path(folder).mkdir(mode=0o700)
        return False
    return True


def _pack(folder: str, archive: Path) -> None:
    """Replace the archive by the folder's content. A cache that cannot be written is no reason to stop a run."""
    try:
        with drafting(archive.parent) as draft:
            Path(shutil.make_archive(str(draft), "zip", folder)).replace(archive)
    except OSError as error:
        log.info(f"They cannot be kept in {archive.parent}: {error.strerror}. MPIFED_CACHE names another folder.")
