"""Naming an option in the terms of whoever will read the message: the command line, or a caller in Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IS_COMMAND_LINE = ContextVar("is_command_line", default=False)
_SWITCHES = ("--overwrite", "--accept-changes", "--tuned")


@contextmanager
def on_the_command_line() -> Iterator[None]:
    """Make `option` give flags within this block."""
    token = _IS_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _IS_COMMAND_LINE.reset(token)


def option(flag: str) -> str:
    """Return a flag as the reader would write it. In Python `--out` is `out=`, and `--overwrite` is `overwrite=True`.

    Call it where the message is made. A module's constant would be worded once, for both readers.
    """
    if _IS_COMMAND_LINE.get():
        return flag
    keyword = flag.removeprefix("--").replace("-", "_")
    return f"{keyword}=True" if flag in _SWITCHES else f"{keyword}="
