"""A part that the round has never heard of gets its state checkpointed, its bytes charged and its columns recorded."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from cases import BLOBS, FLOAT64
from helpers import TESTS, assert_close, assert_same_bits, checkpointed, layered
from stored_runs import settings_of

from mpifed import BadInput, Update, plan
from mpifed.algorithms.parts import RoundLimit
from mpifed.launch import execution
from mpifed.storage.checkpoint import read_checkpoint, write_checkpoint
from mpifed.storage.columns import TABLES, Column
from mpifed.storage.header import verified_header
from mpifed.uploads.stage import Pipeline, Stage

AVERAGING = (BLOBS, FLOAT64, {"algorithm": {"kind": "fedavg"}})


class Halving(Stage):
    """Is charged half the bytes, and counts visits on both sides."""

    client_state = ("halving.visits",)
    summed = ("halving.count",)

    def __init__(self):
        self.columns = {"updates_so_far": Column("A count")}

    def initial_server_state(self, parameters):
        return {"halving.count": parameters.new_zeros(1)}

    def upload_bytes(self, before):
        return before // 2

    def apply(self, update, block):
        ones = torch.ones_like(block.steps)
        visits = block.state("halving.visits", default=0 * ones) + 1
        return Update(update.delta, {**update.state, "halving.visits": visits}, {**update.sums, "halving.count": ones})

    def row(self, server):
        return {"updates_so_far": float(server["halving.count"])}


@pytest.fixture
def with_stage(monkeypatch):
    return lambda: monkeypatch.setattr("mpifed.rounds.assembly.make_pipeline", lambda *_: Pipeline([Halving()]))


def test_a_stage_is_charged_recorded_and_resumed(run, with_stage):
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


class Rationing(Stage):
    """Allows three rounds, and reports what is left of them."""

    def __init__(self):
        self.evaluation_columns = {"rounds_left": Column("A count")}
        self.launches = []

    def begin_launch(self, clock, ranks):
        self.launches.append((clock.round, ranks))

    def evaluation_row(self, round_number, server):
        return {"rounds_left": 3 - round_number}

    def round_limit(self, server):
        return RoundLimit(3, "the ration is used up")

    def plan_summary(self, rounds, server):
        return {"rounds_left": 3 - rounds}


def test_a_part_hears_of_launches_reports_and_ends_a_run(run, monkeypatch):
    stage = Rationing()
    monkeypatch.setattr("mpifed.rounds.assembly.make_pipeline", lambda *_: Pipeline([stage]))
    settings = (*AVERAGING, {"run": {"eval_every": 2}})
    run(*settings, {"rounds": 2}, out="out")
    resumed = run(*settings, out="out")
    assert stage.launches == [(0, 1), (2, 1)]
    np.testing.assert_equal(resumed.rounds.rounds_left.to_numpy(), [3, np.nan, 1, 0])
    assert verified_header(resumed.folder / "trace.h5").reason == "the ration is used up"
    assert plan(layered(*settings))["rounds_left"] == 0


def test_a_stored_run_takes_on_what_a_later_release_adds(run, with_stage, monkeypatch):
    """Here it adds a part, a column and a fingerprint."""
    stored = TESTS / "format_v1/buffered"
    take = execution.take_fingerprints
    expected = run(settings_of(stored))
    shutil.copytree(stored, "out")

    def more_fingerprints(*given):
        found = take(*given)
        found.inputs["something new"] = "0"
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
    reordered = np.zeros(len(jobs), jobs.dtype.descr[::-1])
    for name in jobs.dtype.names:
        reordered[name] = jobs[name]
    path = Path("out/checkpoint.h5")
    path.unlink()
    attributes = {name: value for name, value in checkpoint.attributes.items() if name != "format_version"}
    write_checkpoint(path, attributes, {**checkpoint.arrays, "in_flight": reordered}, ())
    assert_close(run(settings_of(stored), out="out").model, run(settings_of(stored)).model, 1e-6)


def test_a_file_that_the_stored_run_did_not_name_is_a_change(run):
    shutil.copytree(TESTS / "format_v1/scaffold", "out")
    with h5py.File("out/checkpoint.h5") as file:
        torch.save({key: torch.tensor(values[()]) for key, values in file["model"].items()}, "start.pt")
    with pytest.raises(BadInput, match=r"model\.init has changed"):
        run(settings_of("out"), {"model": {"init": "start.pt"}}, out="out")
