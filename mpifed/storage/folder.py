"""A run's folder. A file is written as a private draft and published by a rename, so it is valid at every instant."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path

from mpifed.errors import BadInput, Failure
from mpifed.front_end import option
from mpifed.storage.claim import Claim

TRACE = "trace.h5"
CHECKPOINT = "checkpoint.h5"
PREVIOUS_CHECKPOINT = "checkpoint.previous.h5"
PARTS = "checkpoint.parts"
"""The folder of what belongs to a checkpoint and is not in it: clients' state, and rows that the trace lacks."""
EVENTS_SUFFIX = ".mpifed"
"""It tells our TensorBoard files from a user's."""
_CLAIM = ".mpifed-claim"


class RunFolder:
    """The folder that one launch writes to, between `claim` and `release`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._claim = Claim(path / _CLAIM)
        self._draft_prefix = uuid.uuid4().hex[:12]
        self._created_folders: list[Path] = []
        self._is_claimed = False

    def claim(self) -> None:
        """Create the folder if need be, become its only writer, and remove the drafts of a job that was killed."""
        try:
            self._created_folders = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
            self._claim.acquire()
            self._is_claimed = True
        except OSError as error:
            _remove_if_empty(*self._created_folders)
            raise BadInput(
                f"Cannot write to {self.path}: {error.strerror}. "
                f"Choose a writable folder with room as {option('--out')}."
            ) from None
        self._remove_drafts("*")

    def release(self) -> None:
        """Give up the claim. A launch that published nothing leaves nothing behind."""
        self._remove_drafts(f"{self._draft_prefix}-*")
        _remove_if_empty(self.path / PARTS)
        self._claim.release()
        _remove_if_empty(*self._created_folders)

    def owner(self) -> str | None:
        """Return the claim's token, which is the same on all nodes that really share the folder."""
        return self._claim.owner()

    def draft(self) -> Path:
        """Return a fresh, private path to write a file at."""
        return self.path / _draft_name(f"{self._draft_prefix}-{uuid.uuid4().hex[:8]}")

    def publish(self, draft: Path, name: str, keep_old_as: str | None = None) -> None:
        """Make the draft the file `name`, durably and in one step."""
        target = self.path / name
        _flush(draft)
        self._claim.check()
        if keep_old_as:
            self._link(target, self.path / keep_old_as)
        if not target.parent.exists():
            target.parent.mkdir(exist_ok=True)
            flush_folders(self.path)
        draft.replace(target)
        flush_folders(target.parent)

    def remove_parts(self, pattern: str, but: Collection[str] = ()) -> None:
        """Remove what matches in the folder of parts. The exceptions are paths within the run's folder."""
        for part in (self.path / PARTS).glob(pattern):
            if f"{PARTS}/{part.name}" in but:
                continue
            if part.is_dir():
                shutil.rmtree(part, ignore_errors=True)
            else:
                part.unlink(missing_ok=True)

    def own_files(self) -> list[Path]:
        """Return all that a run may replace or remove."""
        named = [self.path / name for name in (PREVIOUS_CHECKPOINT, CHECKPOINT, TRACE, PARTS)]
        return [*named, *self.path.glob(f"events.out.tfevents.*{EVENTS_SUFFIX}")]

    def clear(self) -> None:
        """Remove mpifed's own files, and nothing else."""
        for file in self.own_files():
            if file.name == PARTS:
                shutil.rmtree(file, ignore_errors=True)
            else:
                file.unlink(missing_ok=True)

    @contextlib.contextmanager
    def reporting_faults(self) -> Iterator[None]:
        """Turn an OSError of the writing within into a Failure that says how to go on."""
        try:
            yield
        except OSError as error:
            if self._is_claimed:
                self._claim.check()  # a job that took the folder over has removed our drafts, and is the real cause
            raise Failure(
                f"Cannot write to {self.path}: {error.strerror or error}. What was saved there is intact. "
                "Make room or restore access, and the same command resumes."
            ) from None

    def _link(self, file: Path, second_name: Path) -> None:
        """Give the file a second name, in one step. A file system without hard links goes without it."""
        link = self.draft()
        with contextlib.suppress(OSError):
            os.link(file, link)
            link.replace(second_name)

    def _remove_drafts(self, pattern: str) -> None:
        for draft in self.path.glob(_draft_name(pattern)):
            draft.unlink(missing_ok=True)


def cure_for_damage() -> str:
    """Return the sentence that ends a message about a damaged file of a run."""
    return f"Restore it from a backup, or start again with {option('--overwrite')}."


def flush_folders(*folders: Path) -> None:
    """Wait until the folders' entries are on disk, where the file system can tell."""
    for folder in folders:
        with contextlib.suppress(OSError):
            _flush(folder)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _draft_name(token: str) -> str:
    return f".mpifed-{token}.draft"


def _remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()
