"""What the command line prints, for a caller in Python and in its terms."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from mpifed.errors import Failure

_ARGUMENTS = {
    **{f"--{name}": f"{name.replace('-', '_')}=True" for name in ("overwrite", "accept-changes", "tuned")},
    **{
        f"--{name}": f"{name.replace('-', '_')}="
        for name in ("out", "ranks-per-run", "ranks", "table", "target", "figures")
    },
}
_FLAG = re.compile(rf"(?<![^ ])({'|'.join(_ARGUMENTS)})(?=[ ,.]|$)")


@contextmanager
def speaking_to_python(rank: int) -> Iterator[None]:
    """Rank 0 shows notes and warnings, unless the caller has set the level of the logger `mpifed`."""
    logger = logging.getLogger("mpifed")
    with ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL if rank else logger.level or logging.INFO)
        # The first handler on a record's way, so that the caller's own get it reworded.
        handler = _Rewording(prints=not logger.hasHandlers())
        logger.handlers.insert(0, handler)
        stack.callback(logger.removeHandler, handler)
        try:
            yield
        except Failure as failure:
            failure.args = (_reworded(str(failure)),)
            raise


class _Rewording(logging.StreamHandler):  # type: ignore[type-arg]
    def __init__(self, prints: bool) -> None:
        super().__init__()
        self._prints = prints

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = _reworded(record.getMessage()), None
        if self._prints:
            super().emit(record)

    def format(self, record: logging.LogRecord) -> str:
        return "Warning: " * (record.levelno >= logging.WARNING) + record.getMessage()


def _reworded(message: str) -> str:
    return _FLAG.sub(lambda found: _ARGUMENTS[found[0]], message)
