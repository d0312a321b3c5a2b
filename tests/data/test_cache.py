"""Large data, and the cache that many jobs share."""

import fcntl
import os
import resource
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from data_files import cache_entry
from helpers import call
from users_code import blobs

import mpifed
from mpifed import cache_folder as drafts
from mpifed.data.corpus import open_corpus


def test_data_larger_than_memory_is_mapped():
    np.savez("large.npz", x=np.zeros((2**14, 2**12), np.uint8), y=np.arange(2**14) % 2)
    experiment = {"data": {"kind": "npz", "path": "large.npz"}}
    entry = cache_entry(experiment)
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    in_use = int(Path("/proc/self/status").read_text().partition("VmData:")[2].split()[0]) * 1024
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + 2**25, limits[1]))
    try:
        assert open_corpus(entry).x.nbytes == 2**26
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def test_a_hit_takes_no_lock_and_chmod_makes_no_second_entry(run, monkeypatch, tmp_path):
    monkeypatch.setenv("MPIFED_CACHE", str(tmp_path / "cache"))
    np.savez("data.npz", **blobs())
    experiment = {"data": {"kind": "npz", "path": "data.npz"}}
    entry = cache_entry(experiment)
    Path("data.npz").chmod(0o400)
    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "flock", lambda *_: pytest.fail("it took a lock"))
        assert cache_entry(experiment) == entry
    times = Path("data.npz").stat()
    Path("data.npz").chmod(0o600)
    np.savez("data.npz", **blobs(scale=2.0))
    os.utime("data.npz", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert cache_entry(experiment) != entry


def test_a_killed_jobs_draft_is_removed_and_a_live_ones_is_not(tmp_path):
    script = "import os, pathlib; from mpifed.cache_folder import drafting\n"
    call([sys.executable, "-c", f"{script}with drafting(pathlib.Path()): os.kill(os.getpid(), 9)"], -signal.SIGKILL)
    assert len(list(Path().iterdir())) == 1
    with drafts.drafting(tmp_path) as first, drafts.drafting(tmp_path) as second:
        assert set(tmp_path.iterdir()) == {first.parent, second.parent}
        first.mkdir()
        assert first.parent.stat().st_mode == first.stat().st_mode, "a group could not clear it"
    assert not list(Path().iterdir())


def test_a_sweep_calls_its_data_factory_once():
    calls = []
    mpifed.sweep({"rounds": 1, "sweep": {"seed": [0, 1, 2]}}, data=lambda: calls.append(1) or blobs(), out="out")
    assert calls == [1]


def test_a_changed_file_is_noticed_and_an_unchanged_one_is_not_read_again():
    experiment = {"data": {"kind": "npz", "path": "data.npz"}}
    np.savez("data.npz", x=[1.0, 2.0], y=[0, 1])
    first = cache_entry(experiment)
    written = first.stat().st_ino
    assert cache_entry(experiment).stat().st_ino == written
    before = Path("data.npz").stat()
    np.savez("data.npz", x=[1.0, 3.0], y=[0, 1])
    os.utime("data.npz", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [open_corpus(entry).x[1, 0] for entry in (first, cache_entry(experiment))] == [2, 3]
