"""Messages for the person who ran the command. Each is printed once, whatever the number of ranks."""

import logging
import os
import re
import sys
import time
from typing import TextIO

from mpifed.parallel.launcher import launched

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda found: repr(found[0])[1:-1], text)


def say(line: str, stream: TextIO) -> None:
    """A closed pipe or a full log is no reason to end a run."""
    try:
        print(printable(line), file=stream, flush=True)
    except OSError:
        discard(stream)


def discard(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def complain(message: str) -> None:
    say(f"mpifed: {message}", sys.stderr)


def refuse(message: str) -> None:
    """For a failure that every process meets alike, while they cannot talk to each other."""
    if launched()[1] == 0:
        complain(message)
    else:
        time.sleep(0.5)  # a launcher kills the rest when one exits, perhaps before the first has spoken


def start_logging(quiet: bool) -> None:
    logger = logging.getLogger("mpifed")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.WARNING if quiet else logging.INFO)


def fall_silent() -> None:
    logging.getLogger("mpifed").setLevel(logging.CRITICAL)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar swaps the stream.
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage(), sys.stderr)
