"""Loading the module that a reference names. Its source is a file, or a dotted name."""

import contextlib
import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from mpifed.formats.text import existing
from mpifed.user_code.source_code import digest_of_file, files_behind, is_users_file

_DIGESTS_WHEN_LOADED: dict[str, dict[Path, str]] = {}
"""For each source that has been loaded, the digests that its files had then."""
_FILE_MODULES: dict[str, ModuleType] = {}
"""The module of each source that is a file."""


def load(source: str) -> ModuleType:
    """Return the module as its files are now, so that a notebook sees an edit, and a run records the code it uses."""
    _forget_edited_sources()
    module = _load_file(source) if source.endswith(".py") else importlib.import_module(source)
    if source != "__main__":
        _remember(source, files_of_module(module))
    return module


def files_of_module(module: ModuleType) -> dict[Path, str]:
    """Return the module's file and the user's files that it imports, each with its module's name."""
    file = vars(module).get("__file__") or ""
    if not file.endswith(".py"):
        return {}
    files = files_behind(Path(file).absolute(), module.__name__)
    # Its source may not spell out every module that it loads.
    for member in list(vars(module).values()):
        if not isinstance(member, ModuleType) or member.__name__.startswith(("__main__", f"{module.__name__}.")):
            continue
        members_file = vars(member).get("__file__") or ""
        if is_users_file(members_file) and Path(members_file).is_file():
            files = files_behind(Path(members_file).absolute(), member.__name__) | files
    return files


def _load_file(source: str) -> ModuleType:
    file = existing(source).absolute()
    _let_import_neighbours(file.parent)
    if source not in _FILE_MODULES:
        text = file.read_bytes()
        name = "_mpifed_" + hashlib.sha256(source.encode() + text).hexdigest()[:16]
        _remember(source, files_behind(file, name))  # what it imports stays loaded even if it then fails
        module = ModuleType(name)
        module.__file__ = source
        sys.modules[name] = module
        exec(compile(text, source, "exec"), module.__dict__)
        _FILE_MODULES[source] = module
    return _FILE_MODULES[source]


def _remember(source: str, files: Iterable[Path]) -> None:
    _DIGESTS_WHEN_LOADED[source] = {file: digest_of_file(file) for file in files}


def _forget_edited_sources() -> None:
    for source, digests in list(_DIGESTS_WHEN_LOADED.items()):
        if any(not file.is_file() or digest_of_file(file) != digest for file, digest in digests.items()):
            _forget(source)


def _forget(source: str) -> None:
    """Make the next import run all the source's files again, since each may hold parts of one that has changed."""
    files = _DIGESTS_WHEN_LOADED.pop(source)
    _FILE_MODULES.pop(source, None)
    for name, module in sys.modules.copy().items():
        file = _file_of(module)
        if name != "__main__" and file in files and is_users_file(str(file)):
            del sys.modules[name]
            # Python would reuse its bytecode after an edit within the same second.
            with contextlib.suppress(OSError):
                Path(importlib.util.cache_from_source(str(file))).unlink()
    importlib.invalidate_caches()


def _let_import_neighbours(folder: Path) -> None:
    """Let a file import the modules in its folder, also where another folder of the user's has namesakes."""
    neighbours = {file.stem: file for file in folder.glob("*.py")}
    neighbours |= {file.parent.name: file for file in folder.glob("*/__init__.py")}
    _put_on_path(folder, [file.relative_to(folder) for file in neighbours.values()])
    for name, file in neighbours.items():
        imported = _file_of(sys.modules.get(name))
        if imported == file:
            continue
        for source, files in list(_DIGESTS_WHEN_LOADED.items()):
            if imported in files:
                _forget(source)


def _put_on_path(folder: Path, modules: list[Path]) -> None:
    """Put the folder last on `sys.path`, but before any other of the user's that has one of those modules too."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    earlier_entries = sys.path[: sys.path.index(str(folder))]
    for place, entry in enumerate(earlier_entries):
        namesakes = (Path(entry, module) for module in modules)
        if any(file.is_file() and is_users_file(str(file)) for file in namesakes):
            sys.path.remove(str(folder))
            sys.path.insert(place, str(folder))
            return


def _file_of(module: object) -> Path | None:
    file = inspect.getattr_static(module, "__file__", None)  # a lazy module would load at a plain look
    return Path(file).absolute() if isinstance(file, str) else None
