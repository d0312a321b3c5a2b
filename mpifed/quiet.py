"""Keeping messages back where a step is done more than once."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_repeats(logger: logging.Logger) -> Iterator[None]:
    """Let each of the logger's messages pass only the first time."""
    said: Counter[str] = Counter()

    def is_new(record: logging.LogRecord) -> bool:
        said[record.getMessage()] += 1
        return said[record.getMessage()] == 1

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


@contextmanager
def silenced() -> Iterator[None]:
    """Let no message pass."""
    level_before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(level_before)
