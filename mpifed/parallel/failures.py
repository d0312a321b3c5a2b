"""Failing together. A rank that raised by itself would leave the others waiting for it for ever."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from mpifed.errors import Failure, Interrupted


class DeferredFailure:
    """A rank's `Failure` or `Interrupted`, held back until the ranks next meet."""

    def __init__(self) -> None:
        self.count = np.zeros(1, np.int64)
        """It is 1 on a rank that has failed. The ranks add it up in place when they meet."""
        self._error: Exception | None = None

    @property
    def has_happened(self) -> bool:
        """Whether this rank has failed."""
        return self._error is not None

    @contextmanager
    def deferring(self) -> Iterator[None]:
        """Catch a failure in the body. Only the first is kept."""
        try:
            yield
        except (Failure, Interrupted) as error:
            self.count[0] = 1
            self._error = self._error or error

    def raise_on_all(self, allgather: Callable[[Exception | None], list[Exception | None]]) -> None:
        """Once `count` is added up, raise the first rank's failure on all. A fault goes before a request to stop."""
        if self.count[0]:
            errors = [error for error in allgather(self._error) if error is not None]
            raise min(errors, key=lambda error: isinstance(error, Interrupted))
