"""A launcher decides how many cores a rank sees, and that changes no bit."""

from importlib import import_module

import numpy as np
import pytest
from cases import BLOBS, FLOAT64
from helpers import assert_same_bits, cli, words
from threadpoolctl import threadpool_info, threadpool_limits

WIDE = {"model": {"kind": "mlp", "hidden": [4000]}, "rounds": 2}
"""BLAS shares only a long sum between threads."""


class ScaledSigns:
    """A compressor that magnifies the last bits of a dot product, by NumPy's BLAS or by SciPy's, which loads late."""

    def __init__(self, library):
        self.dot = np.dot if library == "numpy" else import_module("scipy.linalg.blas").ddot

    def upload_bytes(self, size, value_bytes):
        return size / 8 + value_bytes

    def compress(self, vector, random):
        last_bits = np.float64(self.dot(vector, vector)).view(np.int64) % 16
        return np.sign(vector) * 1e-4 * (1 + last_bits)


def compressed(library):
    return {"compression": {"kind": "python", "factory": f"{__file__}:ScaledSigns", "args": {"library": library}}}


def test_the_callers_blas_threads_change_nothing_and_are_given_back(run):
    folders = []
    for threads in (1, 3):
        with threadpool_limits(threads, "blas"):
            folders.append(run(BLOBS, FLOAT64, WIDE, compressed("numpy")).folder)
            assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {threads}
    assert_same_bits(*folders)


@pytest.mark.slow
def test_so_is_it_with_a_blas_that_the_users_code_loads():
    for threads in ("1", "2"):
        cli("run", *words(BLOBS, FLOAT64, WIDE, compressed("scipy")), "--out", threads, OPENBLAS_NUM_THREADS=threads)
    assert_same_bits("1", "2")
