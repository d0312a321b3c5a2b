"""One writer to a folder, without locks: a file that names its owner, touched as a heartbeat."""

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

_BEAT_SECONDS = 1.0
_QUIET_SECONDS = 20.0
"""A claim from another host is dead once it has been still for this long."""


class Claim:
    def __init__(self, file: Path) -> None:
        self._file, self._released = file, threading.Event()
        self._me = {
            "token": uuid.uuid4().hex,
            "host": platform.node(),
            "pid": os.getpid(),
            "born": psutil.Process().create_time(),
            "job": os.environ.get("SLURM_JOB_ID"),
            "restart": int(os.environ.get("SLURM_RESTART_COUNT", 0)),
        }

    def acquire(self) -> None:
        while True:
            try:
                self._create()
                break
            except FileExistsError:
                with contextlib.suppress(FileNotFoundError):
                    self._remove_if_dead()
        threading.Thread(target=self._beat, daemon=True).start()

    def check(self) -> None:
        """Before each publication, since a job that was suspended for long may have been taken for dead."""
        if not self._is_mine():
            raise Failure(f"Another job has taken over {self._file.parent}, so this one stops. Let that one finish.")

    def owner(self) -> str | None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return self._read()[0].get("token")
        return None

    def release(self) -> None:
        self._released.set()
        if self._is_mine():
            self._file.unlink(missing_ok=True)

    def _create(self) -> None:
        with self._file.open("xb", buffering=0) as file:
            try:
                file.write(json.dumps(self._me).encode())
            except OSError:
                self._file.unlink()
                raise

    def _remove_if_dead(self) -> None:
        owner, touched = self._read()
        if not owner:  # its maker is about to fill it in, or died before it could
            time.sleep(_BEAT_SECONDS)
            owner, touched = self._read()
        if owner and self._is_alive(owner, touched):
            job = f" (SLURM job {owner['job']})" if owner.get("job") else ""
            raise BadInput(
                f"{self._file.parent} is in use by process {owner.get('pid')} on {owner.get('host')}{job}. "
                f"Wait for it, stop it, or choose another {option('--out')}."
            )
        if self._read()[0] == owner:
            self._file.unlink()

    def _is_alive(self, owner: dict[str, Any], touched: float) -> bool:
        if owner.get("job") and owner["job"] == self._me["job"] and owner.get("restart", 0) < self._me["restart"]:
            return False
        # Watched for a few beats whatever its age, since the hosts' clocks may differ.
        patience = min(max(_QUIET_SECONDS - (time.time() - touched), 3 * _BEAT_SECONDS), _QUIET_SECONDS)
        on_this_host = owner.get("host") == self._me["host"]
        for _ in range(int(patience / _BEAT_SECONDS)):
            # That the process exists proves little: a killed one lingers until its last write has reached the disk.
            if on_this_host and not _exists(owner):
                return False
            time.sleep(_BEAT_SECONDS)
            if self._read()[1] != touched:
                return True
        return on_this_host and _exists(owner)  # then it is suspended

    def _read(self) -> tuple[dict[str, Any], float]:
        with self._file.open("rb") as file:  # opening makes NFS fetch fresh attributes
            content, touched = file.read(), os.fstat(file.fileno()).st_mtime
        with contextlib.suppress(ValueError, TypeError):
            return dict(json.loads(content)), touched
        return {}, touched

    def _is_mine(self) -> bool:
        return self.owner() == self._me["token"]

    def _beat(self) -> None:
        while not self._released.wait(_BEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(self._file)


def _exists(owner: dict[str, Any]) -> bool:
    """The time of birth tells the owner from a later process with its number."""
    try:
        process = psutil.Process(owner["pid"])
        return process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - owner["born"]) < 2
    except psutil.NoSuchProcess:
        return False
