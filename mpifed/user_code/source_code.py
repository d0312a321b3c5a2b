"""Users' Python files: what they say apart from comments and layout, and which other files of theirs they import."""

import ast
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

_ONLY_AS_A_SCRIPT = ("__name__ == '__main__'", "'__main__' == __name__")


def is_users_file(file: object) -> bool:
    """Return whether the file is Python source that was not installed, and so one that the user may edit."""
    if not isinstance(file, str) or not file.endswith(".py"):
        return False
    path = Path(file).resolve()
    return not any(path.is_relative_to(folder) for folder in _library_folders())


def digest_of_tree(tree: ast.AST) -> str:
    """Return a digest of what the code does. Comments, docstrings and layout do not change it."""
    return hashlib.sha256(repr(_meaning(tree)).encode()).hexdigest()


def digest_of_file(file: Path) -> str:
    """Return the digest of a file's tree, without what runs only as a script."""
    return _summary(file.read_bytes()).digest


def files_behind(file: Path, module: str) -> dict[Path, str]:
    """Return a module's file and the user's files that it imports, however indirectly, with their modules' names."""
    found = {file: module}
    unread = [file]
    while unread:
        importer = unread.pop()
        package = found[importer]
        if importer.stem != "__init__":
            package, _, _ = package.rpartition(".")
        for name, imported in users_files(_summary(importer.read_bytes()).imports, package):
            if imported not in found:
                found[imported] = name
                unread.append(imported)
    return found


def imported_names(tree: ast.AST) -> Iterator[str]:
    """Yield the dotted names that the code imports. Not every name is a module.

    Imports within functions count too, since they may run only in a later round.
    """
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                parent = "." * level + (f"{module}." if module else "")
                yield from (parent + alias.name for alias in aliases)
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield name


def users_files(names: list[str], package: str) -> Iterator[tuple[str, Path]]:
    """Yield the user's modules and packages on the way to those dotted names, with their files. Nothing is imported."""
    for name in names:
        try:
            parts = importlib.util.resolve_name(name, package).split(".")
        except ImportError:
            continue
        folders = sys.path
        for count in range(1, len(parts) + 1):
            module = ".".join(parts[:count])
            file, folders = _located(module, folders)
            if file and not is_users_file(file):
                break
            if file and Path(file).is_file():
                yield module, Path(file).absolute()


def _located(name: str, folders: list[str]) -> tuple[str | None, list[str]]:
    """Return a module's file, and the folders of its submodules. The module is looked for in `folders`."""
    if name in sys.modules:
        members = getattr(sys.modules[name], "__dict__", {})
        return members.get("__file__"), list(members.get("__path__", ()))
    spec = PathFinder.find_spec(name.rpartition(".")[2], folders)
    if spec is None:
        return None, []
    if spec.origin is None:  # a package without __init__.py
        return None, [str(Path(folder, spec.name)) for folder in folders]
    return spec.origin, list(spec.submodule_search_locations or ())


@cache
def _library_folders() -> list[Path]:
    own_package = str(Path(__file__).parents[1])
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), own_package]
    return [Path(folder).resolve() for folder in folders]


class _SourceSummary(NamedTuple):
    digest: str
    imports: list[str]


@cache
def _summary(source: bytes) -> _SourceSummary:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # whoever imports it will say so
        return _SourceSummary(hashlib.sha256(source).hexdigest(), [])
    tree.body = [statement for statement in tree.body if not _runs_only_as_a_script(statement)]
    return _SourceSummary(digest_of_tree(tree), list(imported_names(tree)))


def _runs_only_as_a_script(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and not statement.orelse and ast.unparse(statement.test) in _ONLY_AS_A_SCRIPT


def _meaning(node: Any) -> object:
    """Return a tree as plain values. Unlike `ast.dump`, they are the same in every Python, and have no docstrings."""
    if isinstance(node, list):
        return [_meaning(item) for item in node if not _does_nothing(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _meaning(value) for name, value in ast.iter_fields(node) if name != "kind"}
    return type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}


def _does_nothing(node: object) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass)
