"""Converted data, shared by ranks and jobs. An entry appears whole, by a rename, and never changes."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from mpifed.cache_folder import cache_folder, drafting, one_at_a_time
from mpifed.data import integrity
from mpifed.data.conversion.converting import convert
from mpifed.data.conversion.sources import source_of
from mpifed.data.corpus import open_corpus
from mpifed.data.leaks.identity import digest_of
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Source
from mpifed.data.text.tokenizing import tokenizer_digest
from mpifed.errors import BadInput, reading_file
from mpifed.randomness import seeded_globally

_LAYOUT = 13
"""It is part of every key. Raise it when a reader or the layout of an entry changes."""


def prepare(recipe: Recipe) -> Path:
    """Return the recipe's entry, which is converted now if no job has done so yet."""
    root = cache_folder()
    with _blaming_the_cache(root):
        source = source_of(recipe)
        if source.is_opaque:
            return _entry_by_samples(source, recipe, root)
        return _entry_by_files(source, recipe, root)


def discard(entry: Path, damaged_copy: object) -> None:
    """Remove a damaged entry, unless another rank or job has replaced it already."""
    root = entry.parent
    with _blaming_the_cache(root), one_at_a_time(entry.with_suffix(".lock")), drafting(root) as draft:
        if damaged_copy and integrity.copy_id(entry) == damaged_copy:
            with contextlib.suppress(FileNotFoundError):
                entry.rename(draft)


def _entry_by_files(source: Source, recipe: Recipe, root: Path) -> Path:
    key = [_LAYOUT, recipe.key(), _digest_of_files(source.files, root), source.notes, tokenizer_digest(recipe)]
    entry = _path_for(root, recipe.data.kind, key)
    if entry.is_dir():
        return entry
    with one_at_a_time(entry.with_suffix(".lock")):
        if not entry.is_dir():  # Another job may have made it while this one waited.
            with _converted(source, recipe, root) as draft:
                _publish(draft, entry)
    return entry


def _entry_by_samples(source: Source, recipe: Recipe, root: Path) -> Path:
    with _converted(source, recipe, root) as draft:
        entry = _path_for(root, recipe.data.kind, _key_of_samples(draft))
        _publish(draft, entry)
    return entry


def _key_of_samples(draft: Path) -> list[object]:
    corpus = open_corpus(draft)
    facts = (draft / "facts.json").read_text()  # They hold the corpus's digest.
    return [_LAYOUT, corpus.x.shape, corpus.x.dtype.str, facts, digest_of(corpus.identity)]


@contextlib.contextmanager
def _converted(source: Source, recipe: Recipe, root: Path) -> Iterator[Path]:
    """Convert into a draft, which is removed afterwards unless it has been published."""
    with drafting(root) as draft:
        draft.mkdir()
        with seeded_globally(0):  # A user's factory may draw from the global generators.
            convert(source, recipe, draft)
        yield draft


def _publish(draft: Path, entry: Path) -> None:
    if entry.is_dir():
        return
    integrity.seal(draft)
    for file in draft.iterdir():
        with file.open("rb") as stream:
            os.fsync(stream.fileno())
    try:
        draft.rename(entry)
    except OSError:
        if not entry.is_dir():  # Otherwise another job was quicker.
            raise


def _digest_of_files(files: Sequence[Path], root: Path) -> str:
    """Return a digest of the files. It is noted under their sizes and times, so they are read only if those change."""
    note = _path_for(root, "files", [_size_and_times(file) for file in files])
    digest = hashlib.sha256()
    with contextlib.suppress(OSError):
        noted = note.read_text(errors="replace")
        if len(noted) == 2 * digest.digest_size:
            return noted
    for file in files:
        with reading_file(file, f"Cannot read {file}", "Check data.path."), file.open("rb") as stream:
            digest.update(os.fsencode(file) + hashlib.file_digest(stream, "sha256").digest())
    with contextlib.suppress(OSError):
        root.mkdir(parents=True, exist_ok=True)
        note.write_text(digest.hexdigest())
    return digest.hexdigest()


def _size_and_times(file: Path) -> tuple[str, int, int, int]:
    status = file.stat()
    return str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _path_for(root: Path, prefix: str, key: object) -> Path:
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()
    return root / f"{prefix}-{digest[:20]}"


@contextlib.contextmanager
def _blaming_the_cache(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(
            f"Cannot prepare the data in {root}: {error.strerror or error}. "
            "Set MPIFED_CACHE to a writable folder with enough room."
        ) from None
