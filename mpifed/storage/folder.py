"""A run's folder. Files appear by a rename and are never changed, so they are valid at every instant."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path

from mpifed.errors import BadInput, Failure
from mpifed.front_end import option
from mpifed.storage.claim import Claim

TRACE, CHECKPOINT, PREVIOUS_CHECKPOINT = "trace.h5", "checkpoint.h5", "checkpoint.previous.h5"
PARTS, EVENTS_SUFFIX = "checkpoint.parts", ".mpifed"
_CLAIM, _DRAFTS = ".mpifed-claim", ".mpifed-*.draft"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._claim, self._token = path, Claim(path / _CLAIM), uuid.uuid4().hex[:12]
        self._created: list[Path] = []
        self._is_claimed = False

    def claim(self) -> None:
        try:
            self._created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
            self._claim.acquire()
            self._is_claimed = True
        except OSError as error:
            self._remove_if_empty()
            raise BadInput(
                f"Cannot write to {self.path}: {error.strerror}. "
                f"Choose a writable folder with room as {option('--out')}."
            ) from None
        for draft in self.path.glob(_DRAFTS):  # left by a job that was killed
            draft.unlink(missing_ok=True)

    def release(self) -> None:
        for draft in self.path.glob(_DRAFTS.replace("*", f"{self._token}-*")):
            draft.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            (self.path / PARTS).rmdir()
        self._claim.release()
        self._remove_if_empty()

    def draft(self) -> Path:
        """A fresh, private name."""
        return self.path / _DRAFTS.replace("*", f"{self._token}-{uuid.uuid4().hex[:8]}")

    def publish(self, draft: Path, name: str, keep_old_as: str | None = None) -> None:
        _flush(draft)
        self._claim.check()
        if keep_old_as:
            with contextlib.suppress(OSError):  # a file system without hard links goes without the spare
                os.link(self.path / name, spare := self.draft())
                spare.replace(self.path / keep_old_as)
        if not (target := self.path / name).parent.exists():
            target.parent.mkdir(exist_ok=True)
            flush_folders(self.path)
        draft.replace(target)
        flush_folders(target.parent)

    def owner(self) -> str | None:
        """The same on all nodes that really share the folder."""
        return self._claim.owner()

    def remove_parts(self, pattern: str, but: Collection[str] = ()) -> None:
        """`but` has paths within the run's folder."""
        for part in (self.path / PARTS).glob(pattern):
            if f"{PARTS}/{part.name}" not in but:
                shutil.rmtree(part, ignore_errors=True) if part.is_dir() else part.unlink(missing_ok=True)

    def own_files(self) -> list[Path]:
        """All that a run may replace or remove."""
        events = self.path.glob(f"events.out.tfevents.*{EVENTS_SUFFIX}")
        return [*(self.path / name for name in (PREVIOUS_CHECKPOINT, CHECKPOINT, TRACE, PARTS)), *events]

    def clear(self) -> None:
        """Remove mpifed's own files, and nothing else."""
        for file in self.own_files():
            if file.name == PARTS:
                shutil.rmtree(file, ignore_errors=True)
            else:
                file.unlink(missing_ok=True)

    @contextlib.contextmanager
    def reporting_faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self._is_claimed:
                self._claim.check()
            raise Failure(
                f"Cannot write to {self.path}: {error.strerror or error}. What was saved there is intact. "
                "Make room or restore access, and the same command resumes."
            ) from None

    def _remove_if_empty(self) -> None:
        for folder in self._created:
            with contextlib.suppress(OSError):
                folder.rmdir()


def flush_folders(*folders: Path) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):  # some file systems cannot
            _flush(folder)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
