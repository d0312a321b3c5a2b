"""Loading the module that a reference names: a file, or a dotted name."""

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

_LOADED: dict[str, dict[Path, str]] = {}
"""For each source that has been loaded, the digests that its files had then."""
_FILE_MODULES: dict[str, ModuleType] = {}


def load(source: str) -> ModuleType:
    """As its files are now, so that a notebook sees an edit, and a run records the code that it really uses."""
    for earlier, digests in list(_LOADED.items()):
        if any(not file.is_file() or digest_of_file(file) != digest for file, digest in digests.items()):
            _forget(earlier)
    module = _load_file(source) if source.endswith(".py") else importlib.import_module(source)
    if source != "__main__":
        _remember(source, files_of_module(module))
    return module


def files_of_module(module: ModuleType) -> dict[Path, str]:
    file = vars(module).get("__file__") or ""
    if not file.endswith(".py"):
        return {}
    files = files_behind(Path(file).absolute(), module.__name__)
    # Its source may not spell out every module that it loads.
    for member in list(vars(module).values()):
        if isinstance(member, ModuleType) and not member.__name__.startswith(("__main__", f"{module.__name__}.")):
            other = vars(member).get("__file__")
            if is_users_file(other) and Path(str(other)).is_file():
                files = files_behind(Path(str(other)).absolute(), member.__name__) | files
    return files


def _load_file(source: str) -> ModuleType:
    file = existing(source).absolute()
    _prefer_neighbours(file.parent)
    if source not in _FILE_MODULES:
        text = file.read_bytes()
        name = "_mpifed_" + hashlib.sha256(source.encode() + text).hexdigest()[:16]
        _remember(source, files_behind(file, name))  # what it imports stays loaded even if it then fails
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = source
        exec(compile(text, source, "exec"), module.__dict__)
        _FILE_MODULES[source] = module
    return _FILE_MODULES[source]


def _remember(source: str, files: Iterable[Path]) -> None:
    _LOADED[source] = {file: digest_of_file(file) for file in files}


def _forget(source: str) -> None:
    """The next import runs all its files again, since each may hold parts of the one that has changed."""
    files = _LOADED.pop(source)
    _FILE_MODULES.pop(source, None)
    for name, module in sys.modules.copy().items():
        file = _file_of(module)
        if name != "__main__" and file in files and is_users_file(str(file)):
            del sys.modules[name]
            with contextlib.suppress(OSError):  # Python takes an edit within the same second for none
                Path(importlib.util.cache_from_source(str(file))).unlink()
    importlib.invalidate_caches()


def _prefer_neighbours(folder: Path) -> None:
    """A file may import its neighbours, also where another folder of the user's has modules of the same names."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    neighbours = {file.stem: file for file in folder.glob("*.py")}
    neighbours |= {file.parent.name: file for file in folder.glob("*/__init__.py")}
    for place, entry in enumerate(sys.path[: sys.path.index(str(folder))]):
        namesakes = (Path(entry, file.relative_to(folder)) for file in neighbours.values())
        if any(file.is_file() and is_users_file(str(file)) for file in namesakes):
            sys.path.remove(str(folder))
            sys.path.insert(place, str(folder))
            break
    for name, file in neighbours.items():
        imported = _file_of(sys.modules.get(name))
        for source, files in list(_LOADED.items()):
            if imported != file and imported in files:
                _forget(source)


def _file_of(module: object) -> Path | None:
    file = inspect.getattr_static(module, "__file__", None)  # a lazy module would load at a plain look
    return Path(file).absolute() if isinstance(file, str) else None
