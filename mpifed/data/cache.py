"""Converted data, shared by ranks and jobs. An entry appears whole, by a rename, and never changes."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mpifed.cache_folder import cache_folder, drafting, one_at_a_time
from mpifed.data import integrity
from mpifed.data.conversion.converting import convert
from mpifed.data.conversion.sources import source_of
from mpifed.data.leaks.identity import digest_of
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Source
from mpifed.data.text.hub_tokenizer import HubTokenizer
from mpifed.data.text.tokenizing import SPLITTERS
from mpifed.errors import BadInput, reading_file
from mpifed.randomness import seeded_globally

_LAYOUT = 8
"""Part of every key. Raise it when a reader or the files' layout changes."""
_APPLIED_LATER = {"normalize", "augment", "pool", "download", "weights"}


def prepare(recipe: Recipe) -> Path:
    """The recipe's entry, converted now if no job has done so yet."""
    root, kind, key = cache_folder(), recipe.data.kind, [_LAYOUT, recipe.key()]
    with _blaming(root):
        source = source_of(recipe, root / "downloads")
        if kind == "python":
            return _converted(source, recipe, root, None)
        entry = _entry(root, kind, [key, _contents(source.files, root), source.notes, _tokenizer(recipe)])
        if entry.is_dir():
            return entry
        with one_at_a_time(entry.with_suffix(".lock")):
            return entry if entry.is_dir() else _converted(source, recipe, root, entry)


def discard(entry: Path, damaged_copy: object) -> None:
    """Unless another rank or job has replaced it already."""
    with _blaming(entry.parent), one_at_a_time(entry.with_suffix(".lock")), drafting(entry.parent) as draft:
        if damaged_copy and integrity.copy_id(entry) == damaged_copy:
            with contextlib.suppress(FileNotFoundError):
                entry.rename(draft)


def _tokenizer(recipe: Recipe) -> str | None:
    """A name on the hub may come to stand for another vocabulary."""
    if recipe.tokenizer and recipe.tokenizer not in SPLITTERS and recipe.data.may_hold_text:
        with contextlib.suppress(BadInput):  # if it is needed, the conversion says so
            return HubTokenizer(recipe.tokenizer).digest()
    return None


def _contents(files: Sequence[Path], root: Path) -> str:
    """A digest of the files. It is noted under their sizes and times, so they are read only once those change."""
    stats = [(str(file), file.stat()) for file in files]
    note = _entry(root, "files", [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats])
    digest = hashlib.sha256()
    with contextlib.suppress(OSError):
        if len(noted := note.read_text(errors="replace")) == 2 * digest.digest_size:
            return noted
    for file in files:
        with reading_file(file, f"Cannot read {file}", "Check data.path."), file.open("rb") as stream:
            digest.update(os.fsencode(file) + hashlib.file_digest(stream, "sha256").digest())
    with contextlib.suppress(OSError):
        root.mkdir(parents=True, exist_ok=True)
        note.write_text(digest.hexdigest())
    return digest.hexdigest()


def _converted(source: Source, recipe: Recipe, root: Path, entry: Path | None) -> Path:
    """Without `entry`, the samples themselves name it: only they tell whether a factory's data has changed."""
    with drafting(root) as draft:
        draft.mkdir()
        with seeded_globally(0):
            digest = convert(source, draft, recipe)
        if entry is None:
            x = np.load(draft / "x.npy", mmap_mode="r")
            facts = [(draft / "facts.json").read_text(), digest_of(np.load(draft / "identity.npy"))]
            entry = _entry(root, "python", [_LAYOUT, digest, x.shape, x.dtype, facts])
        if not entry.is_dir():
            _publish(draft, entry)
    return entry


@contextlib.contextmanager
def _blaming(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(
            f"Cannot prepare the data in {root}: {error.strerror or error}. "
            "Set MPIFED_CACHE to a writable folder with enough room."
        ) from None


def _entry(root: Path, kind: str, key: object) -> Path:
    return root / f"{kind}-{hashlib.sha256(json.dumps(key, default=repr).encode()).hexdigest()[:20]}"


def _publish(draft: Path, entry: Path) -> None:
    integrity.seal(draft)
    for file in draft.iterdir():
        with file.open("rb") as stream:
            os.fsync(stream.fileno())
    try:
        draft.rename(entry)
    except OSError:
        if not entry.is_dir():  # otherwise another job was quicker
            raise
