"""Showing a caller in Python the notes and warnings that the command line would print."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def showing_messages(rank: int) -> Iterator[None]:
    """Print mpifed's messages on rank 0 within this block. The caller's own level and handlers take precedence."""
    logger = logging.getLogger("mpifed")
    with ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        if rank != 0:
            logger.setLevel(logging.CRITICAL)
        elif logger.level == logging.NOTSET:
            logger.setLevel(logging.INFO)

        if not logger.hasHandlers():
            handler = logging.StreamHandler()
            handler.setFormatter(_MarkingWarnings())
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        yield


class _MarkingWarnings(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        return f"Warning: {message}" if record.levelno >= logging.WARNING else message
