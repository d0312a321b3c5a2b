"""The files of a folder that may be data, and notes that name all the others."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mpifed.data.folders.copies import is_copy
from mpifed.errors import abridged, reading_file
from mpifed.formats.compression import suffix_of, unpacked_name

_HIDDEN = re.compile(
    r"[.~].*|.*~|#.*#|.*\.(backup|old|(bak|orig|swp|tmp)(\.\w+)?)"
    r"|__macosx|__pycache__|@eadir|#recycle|\$recycle\.bin|lost\+found|_temporary|_delta_log",
    re.IGNORECASE | re.DOTALL,
)
_FEW_FILES = 3


@dataclass(frozen=True)
class Listing:
    """What a folder holds."""

    root: Path
    files: list[Path]
    """The files that may be data, sorted."""
    hidden: list[Path]
    """Hidden files and folders, backups and copies."""

    def notes(self, accounted_for: Collection[Path]) -> list[str]:
        """Return notes that name whatever is not among `accounted_for`."""
        used = set(accounted_for)
        unused = [file for file in self.files if file not in used]
        notes = []
        if self.hidden:
            notes.append(f"Left out of {self.root}, as hidden files or copies: {self._named(self.hidden, used)}.")
        if unused:
            notes.append(f"Left out of {self.root}, as not part of the data: {self._named(unused, used)}.")
        return notes

    def _named(self, paths: Sequence[Path], used: Iterable[Path]) -> str:
        """List the paths. A folder from which nothing is used stands for its files, unless they are few."""
        folders_in_use = set[Path]()
        for folder in {self.root, *(file.parent for file in used)}:
            folders_in_use.update([folder, *folder.parents])

        def outermost_unused(path: Path) -> Path:
            return next((folder for folder in reversed(path.parents) if folder not in folders_in_use), path)

        tops = [outermost_unused(path) for path in paths]
        counts = Counter(tops)
        names = [top if counts[top] > _FEW_FILES else path for path, top in zip(paths, tops, strict=True)]
        return abridged(name.relative_to(self.root) for name in dict.fromkeys(names))


def with_suffixes(files: Sequence[Path], suffixes: Collection[str]) -> list[Path]:
    """Return the files that have one of the suffixes. A compressed one counts unless it has been unpacked beside it."""
    names = set(files)
    fitting = [file for file in files if suffix_of(file) in suffixes]
    return [file for file in fitting if unpacked_name(file) == file or unpacked_name(file) not in names]


def list_folder(root: Path, deep: bool = True) -> Listing:
    """List a folder, following links. Unless `deep`, a folder within it is listed like a file.

    Only names below `root` count, so `root` itself may lie in a hidden folder.
    """
    files: list[Path] = []
    hidden: list[Path] = []
    visited = set[Path]()
    folders = [root]
    links: list[Path] = []
    while folders or links:
        # Links come last, so that a folder is found under its own name.
        folder = folders.pop() if folders else links.pop()
        if folder.resolve() in visited:
            hidden.append(folder)
            continue
        visited.add(folder.resolve())
        with reading_file(folder, f"Cannot list {folder}", "Check data.path."):
            for entry in sorted(folder.iterdir()):
                if _HIDDEN.fullmatch(entry.name) or is_copy(entry):
                    hidden.append(entry)
                elif not (deep and entry.is_dir()):
                    files.append(entry)
                elif entry.is_symlink():
                    links.append(entry)
                else:
                    folders.append(entry)
    return Listing(root, sorted(files), sorted(hidden))
