"""Loading the module that a reference names: a file, or a dotted name."""

import contextlib
import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import ModuleType

from mpifed.files.source_code import digest_of_file, files_behind, is_users_file
from mpifed.files.text import existing

_LOADED_AS: dict[Path, str] = {}
"""The digest that each file had when a reference last loaded it."""


def load(source: str) -> ModuleType:
    """As its files are now, so that a notebook sees an edit, and a run records the code that it really uses."""
    files = files_of_module(module := _import(source))
    digests = {file: digest_of_file(file) for file in files}
    if source != "__main__" and any(_LOADED_AS.get(file, digest) != digest for file, digest in digests.items()):
        _forget(files)
        files = files_of_module(module := _import(source))
    _LOADED_AS.update({file: digest_of_file(file) for file in files})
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


def _forget(files: Mapping[Path, str]) -> None:
    """The next import runs those files again, and so every other that may hold parts of them."""
    stale = {*files, *_LOADED_AS}
    for name, module in sys.modules.copy().items():
        file = _file_of(module)
        if name != "__main__" and file in stale and is_users_file(str(file)):
            del sys.modules[name]
            with contextlib.suppress(OSError):  # Python takes an edit within the same second for none
                Path(importlib.util.cache_from_source(str(file))).unlink()
    _LOADED_AS.clear()
    _run_file.cache_clear()
    importlib.invalidate_caches()


def _import(source: str) -> ModuleType:
    if not source.endswith(".py"):
        return importlib.import_module(source)
    text = existing(source).read_bytes()
    _prefer_neighbours(Path(source).parent)
    return _run_file(source, text)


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
        if imported in _LOADED_AS and imported != file:
            _forget({})


def _file_of(module: object) -> Path | None:
    file = inspect.getattr_static(module, "__file__", None)  # a lazy module would load at a plain look
    return Path(file).absolute() if isinstance(file, str) else None


@cache
def _run_file(path: str, source: bytes) -> ModuleType:
    name = "_mpifed_" + hashlib.sha256(path.encode() + source).hexdigest()[:16]
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    exec(compile(source, path, "exec"), module.__dict__)
    return module
