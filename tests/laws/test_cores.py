"""A launcher decides how many cores a rank sees, and that changes no bit."""

import os
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from cases import BLOBS, FLOAT64
from helpers import MPIFED, assert_same_bits, call, cli, words
from threadpoolctl import threadpool_info, threadpool_limits

from mpifed.cli.main import main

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


def signed_by_last_bits(library):
    """Data that depends on the last bits of a dot product."""
    values = np.random.default_rng(0).standard_cauchy(10**6)
    x = ScaledSigns(library).compress(values, None).reshape(-1, 100)[:60]
    return {"x": x, "y": np.arange(60) % 2, "client": np.arange(60) % 3}


def made_with(library):
    return {"data": {"kind": "python", "factory": f"{__file__}:signed_by_last_bits", "args": {"library": library}}}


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


@pytest.mark.slow
def test_a_late_blas_gets_its_threads_on_a_rank_with_fewer_cores():
    settings = words(BLOBS, FLOAT64, WIDE, compressed("scipy"), {"run": {"threads": 2}})
    one_core = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    call([*one_core, *MPIFED, "run", *settings, "--out", "bound"])
    call([*MPIFED, "run", *settings, "--out", "free"])
    assert_same_bits("bound", "free")


@pytest.mark.slow
def test_the_run_that_loads_a_blas_equals_the_next_and_leaves_it_all_threads():
    Path("twice.py").write_text(f"""
import mpifed, threadpoolctl
for out in "ab":
    mpifed.run({made_with("scipy") | {"rounds": 1}}, out=out)
print(*(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"))
""")
    assert set(call([sys.executable, "twice.py"], OPENBLAS_NUM_THREADS="2").stdout.split()) == {"2"}
    assert_same_bits("a", "b")


def test_prepare_converts_the_data_that_the_run_takes(run, monkeypatch):
    monkeypatch.setenv("MPIFED_CACHE", "cache")
    settings = made_with("numpy") | {"rounds": 1, "run": {"engine": "single"}}
    with threadpool_limits(3, "blas"):
        assert main(["prepare", *words(settings)]) == 0
        run(settings)
    assert len([entry for entry in Path("cache").rglob("python-*") if entry.is_dir()]) == 1
