"""Converted data, shared by ranks and jobs. An entry appears whole, by a rename, and never changes."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data import integrity
from mpifed.data.conversion import convert
from mpifed.data.sources import source_of
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.randomness import seeded_globally

_LAYOUT = 3
"""Part of every key. Raise it when a reader or the files' layout changes."""
_APPLIED_LATER = {"normalize", "augment", "pool", "download", "weights"}


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mpifed"
    return Path(os.environ.get("MPIFED_CACHE") or default).expanduser().absolute()


def prepare(experiment: Experiment, factory: Callable[..., Any] | None = None) -> Path:
    """The experiment's entry, converted now if no job has done so yet."""
    root = cache_folder()
    with _changing(root, experiment.data.kind):
        return _prepare(experiment, factory, root)


def settings_key(experiment: Experiment) -> str:
    """Experiments with one key share their entry."""
    data = experiment.data
    seed = experiment.seed if data.kind == "quadratic" and data.clients else None
    key = [
        _LAYOUT,
        data.model_dump(exclude=_APPLIED_LATER),
        experiment.task,
        experiment.tokenizer,
        experiment.run.dtype,
        seed,
    ]
    return json.dumps(key, default=repr)


def discard(entry: Path, damaged_copy: object) -> None:
    """Unless another rank or job has replaced it already."""
    with _changing(entry.parent, entry.name.rpartition("-")[0]):
        if damaged_copy and integrity.identity(entry) == damaged_copy:
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(entry.rename(_draft(entry.parent)), ignore_errors=True)


def _prepare(experiment: Experiment, factory: Callable[..., Any] | None, root: Path) -> Path:
    data, source = experiment.data, source_of(experiment, root / "downloads", factory)
    stats = [(str(file), file.stat()) for file in source.files]
    versions = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    if (entry := _entry(root, data.kind, [settings_key(experiment), versions, source.notes])).is_dir():
        return entry
    (draft := _draft(root)).mkdir()
    try:
        with seeded_globally(0):
            digest = convert(source, draft, experiment)
        if data.kind == "python":  # only its output tells whether a factory's data has changed
            x = np.load(draft / "x.npy", mmap_mode="r")
            entry = _entry(root, data.kind, [_LAYOUT, digest, x.shape, x.dtype, (draft / "facts.json").read_text()])
        _publish(draft, entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return entry


@contextlib.contextmanager
def _changing(root: Path, kind: str) -> Iterator[None]:
    try:
        root.mkdir(parents=True, exist_ok=True)
        with one_at_a_time(root / f"{kind}.lock"):
            yield
    except OSError as error:
        raise BadInput(
            f"Cannot prepare the data in {root}: {error.strerror or error}. "
            "Set MPIFED_CACHE to a writable folder with enough room."
        ) from None


def _draft(root: Path) -> Path:
    return root / f"draft-{uuid.uuid4().hex}"


def _entry(root: Path, kind: str, key: object) -> Path:
    return root / f"{kind}-{hashlib.sha256(json.dumps(key, default=repr).encode()).hexdigest()[:20]}"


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
        if not entry.is_dir():  # otherwise another job was quicker
            raise


@contextlib.contextmanager
def one_at_a_time(lock: Path) -> Iterator[None]:
    """Spares concurrent jobs from doing the work twice. Where locks fail, the rename still keeps it safe."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            fcntl.flock(stack.enter_context(lock.open("a")), fcntl.LOCK_EX)
        yield
