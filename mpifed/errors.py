"""Failures that users should see as one message, and the exit statuses."""

import difflib
import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

EXIT_STATUS = {"finished": 0, "diverged": 3, "stopped": 75}
_MORE_MEMORY = "Give the job more memory, or use smaller files."
_MACHINE_FAULTS = {
    errno.ENOMEM: _MORE_MEMORY,
    **dict.fromkeys((errno.EACCES, errno.EPERM), "Get permission to read it."),
    **dict.fromkeys((errno.EMFILE, errno.ENFILE), "Raise the limit on open files."),
    **dict.fromkeys((errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ENOLCK), "Check its file system, and try again."),
}


class Failure(Exception):
    """A fault whose message names the cause and the cure, so that no traceback is needed."""

    exit_status = 1


class BadInput(Failure):
    """The experiment, a file that it names or the output folder cannot be used. The message names the cure.

    Examples:
        >>> try:
        ...     mpifed.Experiment(local={"lrr": 0.1})
        ... except mpifed.BadInput as error:
        ...     print(error)
        local.lrr is not a known key. Did you mean local.lr?
    """

    exit_status = 2


class Unreadable(BadInput):
    """A file that cannot be read here and now. It is not damaged, so nothing may replace it or pass it over."""


class MissingColumns(BadInput):
    """A table lacks the columns in `names`."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


class Diverged(Exception):
    """An update is not a usable number. Raised on every rank."""


class Interrupted(Exception):
    """The job must stop, and the round under way is abandoned."""


def suggestion(word: str, choices: Iterable[str], prefix: str = "") -> str:
    """Return a sentence that offers the nearest of `choices`, or lists them."""
    choices = list(choices)
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean {prefix}{nearest[0]}?"
    return f"Choose from {abridged(choices)}."


def abridged(items: Iterable[object], most: int = 20) -> str:
    """List the first items, and say how many more there are."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


@contextmanager
def blamed_on(subject: str, cure: str) -> Iterator[None]:
    """Report any exception as bad input. This is for users' code, and for parsers that raise all sorts."""
    try:
        yield
    except (Failure, Interrupted):
        raise
    except Exception as error:
        cure = "Give the job more memory, or use a smaller model or smaller files." if lacks_memory(error) else cure
        raise BadInput(f"{subject} ({type(error).__name__}: {_one_line(error)}). {cure}") from error


@contextmanager
def reading_file(path: Path, subject: str, cure: str) -> Iterator[None]:
    """Blame any exception on the file's content, unless it is the machine that refuses to read the file."""
    with blamed_on(subject, cure):
        try:
            yield
        except MemoryError as error:
            raise Unreadable(f"{path} does not fit in memory ({_one_line(error)}). {_MORE_MEMORY}") from error
        except OSError as error:
            if error.errno not in _MACHINE_FAULTS:
                raise
            raise Unreadable(
                f"Cannot read {path}: {os.strerror(error.errno)}. {_MACHINE_FAULTS[error.errno]}"
            ) from error


@contextmanager
def writing_files(main_file: Path, cure: str) -> Iterator[None]:
    """Report a file that cannot be written as bad input. A full disk names no file, so `main_file` stands in."""
    try:
        yield
    except OSError as error:
        raise BadInput(f"Cannot write {error.filename or main_file}: {error.strerror}. {cure}") from None


def lacks_memory(error: BaseException) -> bool:
    """Return whether the error is for want of memory. For the host's, torch raises a plain RuntimeError."""
    is_torchs = type(error).__name__ == "OutOfMemoryError" or "DefaultCPUAllocator" in str(error)
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and is_torchs)


def out_of_memory(subject: str, cure: str, error: BaseException) -> BadInput:
    place = "the device's" if type(error).__name__ == "OutOfMemoryError" else "the host's"
    return BadInput(f"{subject} did not fit in {place} memory ({_one_line(error)[:120] or 'MemoryError'}). {cure}")


@contextmanager
def fitting_in_memory(subject: str, cure: str) -> Iterator[None]:
    """Report a lack of memory as bad input, with the setting that cures it."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if lacks_memory(error):
            raise out_of_memory(subject, cure, error) from None
        raise


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:400].rstrip(".")


def in_bytes(count: float) -> str:
    """Write a number of bytes with three digits and a unit, as in 1.25 GB."""
    power = sum(count >= 999.5 * 1000**lower for lower in range(5))
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"
