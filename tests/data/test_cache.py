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
from hypothesis import given
from hypothesis import strategies as st
from users_code import blobs

import mpifed
from mpifed import cache_folder as drafts
from mpifed.formats.sheet import Sheet


def test_data_larger_than_memory_is_mapped():
    np.savez("large.npz", x=np.zeros((2**14, 2**12), np.uint8), y=np.arange(2**14) % 2)
    experiment = {"data": {"kind": "npz", "path": "large.npz"}}
    from mpifed.data import corpus

    entry, limits = cache_entry(experiment), resource.getrlimit(resource.RLIMIT_DATA)
    in_use = int(Path("/proc/self/status").read_text().partition("VmData:")[2].split()[0]) * 1024
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + 2**25, limits[1]))
    try:
        assert corpus.open_corpus(entry).x.nbytes == 2**26
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def test_a_hit_takes_no_lock_and_chmod_makes_no_second_entry(run, monkeypatch, tmp_path):

    monkeypatch.setenv("MPIFED_CACHE", str(tmp_path / "cache"))
    np.savez("data.npz", **blobs())
    entry = cache_entry(experiment := {"data": {"kind": "npz", "path": "data.npz"}})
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


CELLS = st.sampled_from(
    ["1", " 2.5", "-1e3", "0.1 ", "7", "", "nan", "1_0", "1,5", "x", '"3"', "0x1", "True", "1e999", "٣"]
)


@given(
    st.lists(st.lists(CELLS | st.floats(-9, 9).map(repr), min_size=2, max_size=4), max_size=4), st.sampled_from(",;\t")
)
def test_the_quick_way_through_a_csv_gives_what_the_careful_one_does(rows, separator):
    def read(is_careful):
        sheet = Sheet("table.csv", ["a"])
        if is_careful:
            sheet._tidy_body = lambda *_: None
        try:
            cells = sheet.read(["b", "a"], ["c"], maybe_numbers=["c"])
        except mpifed.BadInput as error:
            return str(error)
        return cells.lines.tolist(), cells.numbers.tolist(), cells.text["c"].tolist()

    tidy = [["0.1", "2", "3"], [], ["1e-7", "-0.30000000000000004", "4"]]
    for body in (tidy, tidy + rows, tidy + [row[:3] for row in rows if len(row) > 2][:1]):
        Path("table.csv").write_text("\n".join(separator.join(row) for row in [["a", "b", "c"], *body]))
        assert read(False) == read(True)
        assert body is not tidy or Sheet("table.csv", ["a"])._tidy_body(["a", "b"], ["c"])
