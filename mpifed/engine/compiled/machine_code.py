"""Compiled functions as bytes: how they are stored, and how a process gets to run them.

That takes only LLVM's linker. Numba, which compiles them, would cost every rank a second and 80 MB.
"""

import pickle
import zipfile
from pathlib import Path
from typing import NamedTuple

from llvmlite import binding

from mpifed.engine.compiled.calling import WordType

_MEMBER = "module.pickle"


class MachineCode(NamedTuple):
    """One function, with all that it calls."""

    object_file: bytes
    symbol: str
    word_types: tuple[WordType, ...] = ()
    """The arguments of an entry point."""


Module = dict[str, MachineCode]
"""The functions of one source file, by name."""


def write_module(module: Module, path: Path) -> None:
    """Write a zip archive, whose checksums will reveal damage."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_MEMBER, pickle.dumps(module))


def read_module(path: Path) -> Module | None:
    """Return None if the archive is missing or damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            module: Module = pickle.loads(archive.read(_MEMBER))  # It is code to be run in any case.
            return module
    except Exception:  # A damaged zip file raises errors of many types.
        return None


def load(code: MachineCode) -> int:
    """Link the function into this process for good, and return its address."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(jit=True)
    # This is the linker that Numba uses itself, so it works wherever Numba does.
    linker = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    linker.add_object_file(binding.ObjectFileRef.from_data(code.object_file))
    linker.finalize_object()
    address: int = linker.get_function_address(code.symbol)
    linker.detach()  # Otherwise the garbage collector would unload the code.
    return address
