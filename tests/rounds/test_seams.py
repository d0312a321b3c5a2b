"""A part that the round has never heard of gets its state checkpointed, its bytes charged and its columns recorded."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from cases import BLOBS, FLOAT64
from helpers import TESTS, assert_close, assert_same_bits, checkpointed
from stored_runs import settings_of

from mpifed import BadInput, Update
from mpifed.launch import execution
from mpifed.schedule.jobs import JOB
from mpifed.storage.checkpoint import read_checkpoint, write_checkpoint
from mpifed.storage.columns import TABLES, Column
from mpifed.uploads.stage import Pipeline, Stage

AVERAGING = (BLOBS, FLOAT64, {"algorithm": {"kind": "fedavg"}})


class Halving(Stage):
    """Is charged half the bytes, and counts visits on both sides."""

    client_state, summed = ("halving.visits",), ("halving.count",)

    def __init__(self):
        self.columns = {"updates_so_far": Column("A count")}

    def initial_server_state(self, parameters):
        return {"halving.count": parameters.new_zeros(1)}

    def upload_bytes(self, before):
        return before // 2

    def client(self, update, block):
        ones = torch.ones_like(block.steps)
        visits = block.state("halving.visits", default=0 * ones) + 1
        return Update(update.delta, {**update.state, "halving.visits": visits}, {**update.sums, "halving.count": ones})

    def row(self, server):
        return {"updates_so_far": float(server["halving.count"])}


@pytest.fixture
def with_stage(monkeypatch):
    return lambda: monkeypatch.setattr("mpifed.rounds.assembly.make_pipeline", lambda *_: Pipeline([Halving()]))


def test_a_stage(run, with_stage):
    without = run(*AVERAGING)
    with_stage()
    run(*AVERAGING, {"rounds": 2}, out="out")
    resumed = run(*AVERAGING, out="out")
    assert_same_bits(resumed.folder, run(*AVERAGING).folder)
    assert_close(resumed.model, without.model, 1e-12)
    assert resumed.rounds.updates_so_far.tolist()[1:] == [3, 6, 9, 12]
    assert (2 * resumed.updates.bytes_up == resumed.updates.bytes_down).all()
    saved = checkpointed("out")
    for client, visits in resumed.updates.client.value_counts().items():
        assert saved[f"client_state/halving.visits/client {client}"] == visits


def test_a_stored_run_takes_on_what_a_later_release_adds(run, with_stage, monkeypatch):
    """A part, a column and a fingerprint."""
    stored, take = TESTS / "format_v1/buffered", execution.take_fingerprints
    expected = run(settings_of(stored))
    shutil.copytree(stored, "out")

    def more_fingerprints(*given):
        (found := take(*given)).inputs["something new"] = "0"
        return found

    with_stage()
    monkeypatch.setattr(execution, "take_fingerprints", more_fingerprints)
    monkeypatch.setitem(TABLES["clients"], "joules", Column("Energy"))
    resumed = run(settings_of(stored), out="out")
    assert_close(resumed.model, expected.model, 1e-6)
    np.testing.assert_equal(resumed.rounds.updates_so_far.to_numpy(), [np.nan, np.nan, np.nan, 2, 4])
    assert len(resumed.clients.joules) == 4


def test_jobs_in_flight_are_read_by_their_fields_names(run):
    stored = TESTS / "format_v1/buffered"
    shutil.copytree(stored, "out")
    checkpoint = read_checkpoint(stored / "checkpoint.h5")
    jobs = checkpoint.arrays["in_flight"]
    reordered = np.zeros(len(jobs), JOB.descr[::-1])
    for name in JOB.names:
        reordered[name] = jobs[name]
    (path := Path("out/checkpoint.h5")).unlink()
    attributes = {name: value for name, value in checkpoint.attributes.items() if name != "format_version"}
    write_checkpoint(path, attributes, {**checkpoint.arrays, "in_flight": reordered}, ())
    assert_close(run(settings_of(stored), out="out").model, run(settings_of(stored)).model, 1e-6)


def test_a_file_that_the_stored_run_did_not_name_is_a_change(run):
    shutil.copytree(TESTS / "format_v1/scaffold", "out")
    with h5py.File("out/checkpoint.h5") as file:
        torch.save({key: torch.tensor(values[()]) for key, values in file["model"].items()}, "start.pt")
    with pytest.raises(BadInput, match=r"model\.init has changed"):
        run(settings_of("out"), {"model": {"init": "start.pt"}}, out="out")
