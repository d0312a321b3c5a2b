"""Failures that users should see as one message, and the exit statuses."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

EXIT_STATUS = {"finished": 0, "diverged": 3, "stopped": 75}


class Failure(Exception):
    """A fault whose message names the cause and the cure, so that no traceback is needed."""

    exit_status = 1


class BadInput(Failure):
    """The experiment, a file it names or the output folder cannot be used."""

    exit_status = 2


class Diverged(Exception):
    """An update is not a usable number. Raised on every rank."""


class Interrupted(Exception):
    """The job must stop, and the round under way is abandoned."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or lists them."""
    choices = list(choices)
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from {abridged(choices)}."


def abridged(items: Iterable[object], most: int = 20) -> str:
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


@contextmanager
def blamed_on(subject: str, cure: str) -> Iterator[None]:
    """Report any exception as bad input. For users' code, and for parsers that raise all sorts."""
    try:
        yield
    except (Failure, Interrupted):
        raise
    except Exception as error:
        detail = " ".join(str(error).split())[:400].rstrip(".")
        raise BadInput(f"{subject} ({type(error).__name__}: {detail}). {cure}") from error


def in_bytes(count: float) -> str:
    power = sum(count >= 999.5 * 1000**lower for lower in range(5))
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"
