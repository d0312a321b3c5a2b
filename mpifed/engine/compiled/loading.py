"""The compiled kernels, from the cache. For each kind of CPU one process compiles them, while the others wait."""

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

log = logging.getLogger(__name__)


@cache
def load_kernels(precision: torch.dtype) -> SimpleNamespace:
    """Numba's own cache files are kept as one zip file, whose checksums tell damage, and used from a private copy."""
    dtype = str(precision).removeprefix("torch.")
    archive = cache_folder() / "kernels" / f"{dtype}-{_key()}.zip"
    with tempfile.TemporaryDirectory(prefix="mpifed-") as private:
        if not _unpacked(archive, private):
            log.info(f"Compiling the {dtype} kernels for this kind of CPU. It is done once, and takes under a minute.")
            with one_at_a_time(archive.with_suffix(".lock")):
                if not _unpacked(archive, private):
                    kernels = _through_numba(dtype, private)
                    _pack(private, archive)
                    return kernels
        return _through_numba(dtype, private)


def _key() -> str:
    """Digest all that the machine code depends on. Where the package lies, and since when, plays no part."""
    import numba

    from mpifed.engine.compiled import cpu
    from mpifed.engine.compiled.kernels import constants

    here = Path(__file__).parent
    sources = [here / "program.py", *sorted(here.glob("kernels/*.py"))]
    baked_in = {name: value for name, value in vars(constants).items() if name.isupper()}
    settings = sorted(pair for pair in os.environ.items() if pair[0].startswith("NUMBA_"))
    facts = [numba.__version__, sys.version, cpu.description(), settings, baked_in]
    return hashlib.sha256(b"".join([repr(facts).encode(), *map(Path.read_bytes, sources)])).hexdigest()[:20]


def _through_numba(dtype: str, folder: str) -> SimpleNamespace:
    import numba

    from mpifed.engine.compiled.kernels.entries import signatures

    config: Any = numba.config
    usual = (config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES)
    config.CACHE_DIR = folder
    config.CACHE_LOCATOR_CLASSES = "mpifed.engine.compiled.locator.ContentLocator"
    try:
        options = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        compiled = {entry: numba.njit([types], **options)(entry) for entry, types in signatures(dtype).items()}
    finally:
        config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = usual
    return SimpleNamespace(**{entry.__name__: function for entry, function in compiled.items()})


def _unpacked(archive: Path, folder: str) -> bool:
    try:
        shutil.unpack_archive(archive, folder)
    except Exception:  # missing, or damaged in any way
        shutil.rmtree(folder)
        Path(folder).mkdir(mode=0o700)
        return False
    return True


def _pack(folder: str, archive: Path) -> None:
    try:
        with drafting(archive.parent) as draft:
            Path(shutil.make_archive(str(draft), "zip", folder)).replace(archive)
    except OSError as error:
        log.info(f"They cannot be kept in {archive.parent}: {error.strerror}. MPIFED_CACHE names another folder.")
