"""Giving a folder one writer without locks, which fail on many cluster file systems."""

import contextlib
import json
import os
import platform
import threading
import time
import uuid
from pathlib import Path
from typing import Any

import psutil

from mpifed.errors import BadInput, Failure
from mpifed.front_end import option

_Owner = dict[str, Any]
"""What a claim's file says about the process that made it. It is empty while the file is."""

_BEAT_SECONDS = 1.0
_FEWEST_BEATS_WATCHED = 3
_QUIET_SECONDS = 20.0
"""A claim from another host is dead once it has been still for this long."""
_BIRTH_TOLERANCE_SECONDS = 2


class Claim:
    """A file that names the folder's owner, who touches it every second as a heartbeat."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._released = threading.Event()
        self._me: _Owner = {
            "token": uuid.uuid4().hex,
            "host": platform.node(),
            "pid": os.getpid(),
            "born": psutil.Process().create_time(),
            "job": os.environ.get("SLURM_JOB_ID"),
            "restart": int(os.environ.get("SLURM_RESTART_COUNT", 0)),
        }

    def acquire(self) -> None:
        """Make the claim, in place of a dead one if need be. Raise BadInput if the folder's owner is alive."""
        while not self._try_to_create():
            with contextlib.suppress(FileNotFoundError):
                self._remove_if_dead()
        threading.Thread(target=self._beat, daemon=True).start()

    def check(self) -> None:
        """Raise Failure if the claim is lost, as it is when a job was suspended long enough to be taken for dead."""
        if not self._is_mine():
            raise Failure(f"Another job has taken over {self._file.parent}, so this one stops. Let that one finish.")

    def owner(self) -> str | None:
        """Return the token of whoever holds the claim now."""
        try:
            owner, _ = self._read()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return owner.get("token")

    def release(self) -> None:
        self._released.set()
        if self._is_mine():
            self._file.unlink(missing_ok=True)

    def _try_to_create(self) -> bool:
        """Create the file, and return False if it exists already."""
        try:
            stream = self._file.open("xb", buffering=0)
        except FileExistsError:
            return False
        with stream:
            try:
                stream.write(json.dumps(self._me).encode())
            except OSError:
                self._file.unlink()
                raise
        return True

    def _remove_if_dead(self) -> None:
        owner, last_beat = self._read()
        if not owner:  # its maker is about to fill it in, or died before it could
            time.sleep(_BEAT_SECONDS)
            owner, last_beat = self._read()
        if owner and self._is_alive(owner, last_beat):
            job = f" (SLURM job {owner['job']})" if owner.get("job") else ""
            raise BadInput(
                f"{self._file.parent} is in use by process {owner.get('pid')} on {owner.get('host')}{job}. "
                f"Wait for it, stop it, or choose another {option('--out')}."
            )
        owner_now, _ = self._read()
        if owner_now == owner:  # or else a third job has replaced it meanwhile
            self._file.unlink()

    def _is_alive(self, owner: _Owner, last_beat: float) -> bool:
        """Watch the claim until it beats, or until its owner must be dead."""
        if self._is_my_predecessor(owner):
            return False
        is_on_this_host = owner.get("host") == self._me["host"]
        for _ in range(_beats_to_watch(last_beat)):
            # That the process exists proves little: a killed one lingers until its last write has reached the disk.
            if is_on_this_host and not _process_exists(owner):
                return False
            time.sleep(_BEAT_SECONDS)
            _, beat = self._read()
            if beat != last_beat:
                return True
        return is_on_this_host and _process_exists(owner)  # then it is only suspended

    def _is_my_predecessor(self, owner: _Owner) -> bool:
        """Return whether the owner is this same SLURM job, from before it was requeued."""
        is_same_job = bool(owner.get("job")) and owner["job"] == self._me["job"]
        return bool(is_same_job and owner.get("restart", 0) < self._me["restart"])

    def _read(self) -> tuple[_Owner, float]:
        """Return the claim's owner, and the time of its last beat."""
        with self._file.open("rb") as stream:  # opening makes NFS fetch fresh attributes
            content = stream.read()
            last_beat = os.fstat(stream.fileno()).st_mtime
        try:
            return dict(json.loads(content)), last_beat
        except (ValueError, TypeError):
            return {}, last_beat

    def _is_mine(self) -> bool:
        return bool(self.owner() == self._me["token"])

    def _beat(self) -> None:
        while not self._released.wait(_BEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(self._file)


def _beats_to_watch(last_beat: float) -> int:
    """Return how long a still claim is watched. Even an old one gets a few beats, since hosts' clocks may differ."""
    silence = time.time() - last_beat
    seconds = min(_QUIET_SECONDS - silence, _QUIET_SECONDS)
    return max(int(seconds / _BEAT_SECONDS), _FEWEST_BEATS_WATCHED)


def _process_exists(owner: _Owner) -> bool:
    """Return whether the owner runs on this host. Its time of birth tells it from a later process with its number."""
    try:
        process = psutil.Process(owner["pid"])
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        return bool(abs(process.create_time() - owner["born"]) < _BIRTH_TOLERANCE_SECONDS)
    except psutil.NoSuchProcess:
        return False
