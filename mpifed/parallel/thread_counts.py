"""How many threads the libraries of a rank compute on.

A BLAS would take all the cores that its rank sees. It would round by their number, and spin on other ranks' cores.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from importlib import import_module
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

_READ_ON_LOADING = "OPENBLAS_NUM_THREADS"
"""SciPy's wheel, like some others, brings an OpenBLAS of its own. It is loaded only if the user's code imports it."""


@contextmanager
def on_threads(count: int) -> Iterator[None]:
    """Let torch and each BLAS use that many threads. A BLAS that is loaded within has the caller's count afterwards."""
    if count > 1:  # As it loads, OpenBLAS lowers the variable's count to the cores that it sees.
        with suppress(ImportError):
            import_module("scipy.linalg")
    with ExitStack() as afterwards:
        afterwards.callback(torch.set_num_threads, torch.get_num_threads())
        callers_count = max((library["num_threads"] for library in _blas_libraries().info()), default=count)
        torch.set_num_threads(count)

        afterwards.enter_context(_blas_libraries().limit(limits=count))
        afterwards.callback(lambda: _blas_libraries().limit(limits=callers_count))
        afterwards.callback(_set_variable, os.environ.get(_READ_ON_LOADING))
        _set_variable(str(count))
        yield


def _set_variable(value: str | None) -> None:
    if value is None:
        os.environ.pop(_READ_ON_LOADING, None)
    else:
        os.environ[_READ_ON_LOADING] = value


def _blas_libraries() -> Any:
    return _search_for_blas(modules_imported=len(sys.modules))


@lru_cache(1)
def _search_for_blas(modules_imported: int) -> Any:
    """It takes as long as a small round, and only an import brings a new library."""
    return ThreadpoolController().select(user_api="blas")
