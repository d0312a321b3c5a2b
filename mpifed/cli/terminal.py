"""Messages for the person who ran the command. Each is printed once, whatever the number of ranks."""

import contextlib
import logging
import os
import re
import stat
import sys
import time
from pathlib import Path
from typing import TextIO

import psutil

from mpifed.parallel.launcher import launched

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "prterun", "orterun")
_SECONDS_FOR_THE_FIRST_TO_SPEAK = 0.5


def is_first_process() -> bool:
    """Return whether this is the one process that speaks, of those a launcher started. It needs no MPI."""
    return launched().rank == 0


def is_on_a_terminal() -> bool:
    """A launcher gives its ranks a pipe or a terminal of its own, so it is the launcher's output that counts."""
    with contextlib.suppress(OSError, ValueError, psutil.Error):
        if sys.stdout.isatty() or stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
            for parent in psutil.Process().parents()[:2]:
                if parent.name() in _LAUNCHERS:
                    launchers_output = Path(f"/proc/{parent.pid}/fd/1").readlink()
                    return str(launchers_output).startswith(("/dev/pts/", "/dev/tty"))
    return sys.stdout.isatty() and "SLURM_STEP_ID" not in os.environ


def printable(text: str) -> str:
    """Escape control characters. Names come from users' files, and must not steer the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def say(line: str, stream: TextIO) -> None:
    """Print a line if that is possible. A closed pipe or a full log is no reason to end a run."""
    try:
        print(printable(line), file=stream, flush=True)
    except OSError:
        discard(stream)


def discard(stream: TextIO) -> None:
    """Send the stream's further output nowhere, so that Python's last flush does not fail too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def complain(message: str) -> None:
    say(f"mpifed: {message}", sys.stderr)


def refuse(message: str) -> None:
    """Report a failure that every process meets alike, while they cannot talk to each other."""
    if is_first_process():
        complain(message)
    else:
        time.sleep(_SECONDS_FOR_THE_FIRST_TO_SPEAK)  # a launcher kills the rest when one exits


def start_logging(quiet: bool) -> None:
    """Show the package's log on standard error, or if `quiet` only its warnings."""
    logger = logging.getLogger("mpifed")
    logger.handlers = [_StandardErrorHandler()]
    logger.propagate = False
    logger.setLevel(logging.WARNING if quiet else logging.INFO)


def fall_silent() -> None:
    """Stop this rank's log, since another rank says the same."""
    logging.getLogger("mpifed").setLevel(logging.CRITICAL)


class _StandardErrorHandler(logging.Handler):
    """Looks the stream up for each record, since a progress bar swaps it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage(), sys.stderr)
