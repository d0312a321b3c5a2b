"""Checkpoints and traces stay cheap with many rounds, ranks and clients, and on a cluster's file systems."""

import errno
import io
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from cases import ALGORITHMS, BLOBS
from helpers import MPIFED, SMALL, assert_same_bits, call, cli, on_ranks, run_code, saved_round, words

import mpifed
from mpifed.cli.main import main
from mpifed.recording import recorder
from mpifed.storage.trace_writer import TraceWriter


@pytest.fixture
def seldom_published(monkeypatch):
    monkeypatch.setattr(recorder, "_SHORTEST_SPACING_SECONDS", 10**6)


def test_a_checkpoint_copies_no_trace_and_loses_no_row(run, seldom_published, monkeypatch):
    settings = (BLOBS, ALGORITHMS["ditto"], {"rounds": 9, "run": {"checkpoint_rounds": 1}})
    patience = {"stop": {"patience": 99}, "partition": {"validation_fraction": 0.2}}
    copies = []
    publish = TraceWriter.publish
    monkeypatch.setattr(TraceWriter, "publish", lambda writer, last: copies.append(last) or publish(writer, last))

    def as_if_killed(row):
        if row["round"] == 7:
            shutil.copytree("out", "killed", ignore=shutil.ignore_patterns(".*"))

    whole = run(*settings, patience, out="out", on_round=as_if_killed)
    assert copies == [False, True] and sorted(file.name for file in Path("out").iterdir()) == [
        "checkpoint.h5",
        "checkpoint.previous.h5",
        "trace.h5",
    ]
    assert saved_round("killed") == 6 and len(mpifed.read_trace("killed").rounds) == 1
    for name in ("without_stop", "damaged"):
        shutil.copytree("killed", name)
    for resumed in (
        run(*settings, patience, out="killed"),
        run(*settings, {"partition": patience["partition"]}, out="without_stop"),
    ):
        assert_same_bits(resumed.folder, whole.folder)
        assert resumed.timings["round"].tolist() == list(range(1, 10))
    os.truncate(sorted(Path("damaged/checkpoint.parts").iterdir())[2], 500)
    with pytest.raises(mpifed.BadInput, match="lacks the trace up to its checkpoint"):
        run(*settings, patience, out="damaged")


@pytest.mark.mpi
def test_each_rank_keeps_its_clients_in_a_part(run, caplog):
    settings = (BLOBS, ALGORITHMS["ditto"], {"rounds": 5, "run": {"checkpoint_rounds": 1}})
    cli("run", *words(*settings), "--out", "out", "--stop-after", 4, ranks=2, status=75)
    before, last = sorted(Path("out/checkpoint.parts").iterdir())
    assert (before.name[:10], last.name[:10]) == ("clients-3-", "clients-4-")
    for rank in range(2):
        with h5py.File(last / f"{rank}.h5") as part:
            assert {
                int(client) % 2 for piece in part["client_state/personal"].values() for client in piece["clients"]
            } == {rank}
    alone = run(*settings, {"rounds": 4})
    for folder, file in (("out", "parts.pt"), (alone.folder, "whole.pt")):
        assert main(["export", str(folder), "--personal", "3", "--model", file]) == 0
    assert Path("parts.pt").read_bytes() == Path("whole.pt").read_bytes()

    os.truncate(last / "1.h5", 2000)
    assert main(["export", "out", "--personal", "3", "--model", "parts.pt"]) == 2
    assert "the one before, of round 3" in cli("run", *words(*settings), "--out", "out", ranks=2).stderr
    assert_same_bits("out", run(*settings).folder)
    run(*settings, out="out", overwrite=True)
    assert not Path("out/checkpoint.parts").exists()


@pytest.mark.mpi
@pytest.mark.slow
def test_a_node_without_the_runs_folder_goes_through_rank_0(run):
    """A relative path from another working folder stands for a node's own disk."""
    settings = (BLOBS, ALGORITHMS["scaffold"])
    elsewhere = 'cd "${PMI_RANK:-$OMPI_COMM_WORLD_RANK}" && exec "$@"'
    for rank in range(2):
        Path(str(rank)).mkdir()
    job = on_ranks(2, "sh", "-c", elsewhere, "sh", *MPIFED, "run", *words(*settings), "--out", "out")
    call([*job, "--stop-after", 2], status=75)
    assert "damaged" not in call(job).stderr
    assert_same_bits("0/out", run(*settings).folder)
    assert not list(Path("1").iterdir())


def test_label_counts_are_compressed(run):
    clients = 3000
    data = {"x": np.zeros((6000, 1)), "y": np.arange(6000) % 500, "client": np.arange(6000) // 2}
    result = run({"rounds": 1, "cohort": {"kind": "uniform", "size": 2}}, data=data)
    assert (result.folder / "trace.h5").stat().st_size < clients * 500 * 4 / 5
    with h5py.File(result.folder / "trace.h5") as file:
        expected = np.zeros((clients, 500), int)
        expected[data["client"], data["y"]] = 1
        assert (file["clients/label_counts"][()] == expected).all()


@pytest.mark.mpi
@pytest.mark.slow
def test_a_large_trace_is_read_only_by_the_ranks_that_use_it():
    script = f"""
import mpifed, mpifed.api.traces
from mpi4py.MPI import COMM_WORLD
mpifed.api.traces._MOST_BYTES_SENT = 0
trace = mpifed.run({SMALL}, out="out")
assert ("updates" in vars(trace)) == (COMM_WORLD.rank == 0) and len(trace.rounds) == 4
assert trace.updates.equals(mpifed.read_trace("out").updates)
COMM_WORLD.Barrier()
mpifed.run({SMALL}, out="out", overwrite=True)
try:
    trace.timings
except mpifed.BadInput as error:
    print(error)
"""
    assert run_code(script, ranks=2).stdout.count("has been run again") == 1


def test_a_stale_file_is_read_again(run, monkeypatch):
    """NFS is not at hand, so the first reads fail as they do there."""
    folder = run(SMALL).folder
    failures = [errno.ESTALE] * 2
    open_file = Path.open

    class Stale(io.FileIO):
        def readinto(self, buffer):
            if failures and self.tell():
                raise OSError(failures.pop(), "Stale file handle")
            return super().readinto(buffer)

    monkeypatch.setattr(Path, "open", lambda path, mode: Stale(path) if mode == "rb" else open_file(path, mode))
    assert mpifed.read_trace(folder).status == "finished" and not failures
