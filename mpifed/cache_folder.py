"""Working in the cache, which many jobs share. Where locks fail, work may be done twice, but renames keep it safe."""

import contextlib
import fcntl
import os
import platform
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

_ABANDONED_SECONDS = 7 * 86400


def cache_folder() -> Path:
    """Return the folder of converted data, downloads and compiled kernels."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mpifed"
    return Path(os.environ.get("MPIFED_CACHE") or default).expanduser().absolute()


@contextlib.contextmanager
def one_at_a_time(lock: Path) -> Iterator[None]:
    """Hold a lock on that file, or go on without one where the file system has none."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(lock.open("a")), fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def drafting(root: Path) -> Iterator[Path]:
    """Yield a free name for a file or a folder, and remove it afterwards. Remove what killed jobs have left, too."""
    root.mkdir(parents=True, exist_ok=True)
    prefix = f"draft-{platform.node()}@"
    for other in root.glob("draft-*"):
        with contextlib.suppress(OSError):
            # Some file systems keep their locks to each host.
            if time.time() - other.stat().st_mtime > _ABANDONED_SECONDS or other.name.startswith(prefix):
                _remove_unless_locked(other)
    folder = root / f"{prefix}{uuid.uuid4().hex}"
    folder.mkdir()  # with the umask's mode, so that a group can clear it
    try:
        with one_at_a_time(folder / "locking"):
            (folder / "locking").rename(folder / "lock")  # so that nobody finds it before it is held
            yield folder / "draft"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_unless_locked(folder: Path) -> None:
    with (folder / "lock").open("r+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder)
