"""Costs that must not grow with the ranks, the rounds or the clients. They are counted here, and never timed."""

import errno
import gc
import io
import json
import os
import shutil
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from cases import ALGORITHMS, BLOBS, FLOAT64, MODELS, PERSONAL, UPLOADS
from helpers import MPIFED, SMALL, assert_same_bits, call, cli, layered, on_ranks, own, saved_round, words
from hypothesis import given
from hypothesis import strategies as st

import mpifed
from mpifed.cli.main import main
from mpifed.engine.loader import BatchLoader
from mpifed.parallel.world import World
from mpifed.planning import forecast
from mpifed.recording import recorder
from mpifed.rounds.assembly import set_up
from mpifed.schedule.devices.availability import OnlineIntervals
from mpifed.schedule.devices.availability_file import read_availability
from mpifed.schedule.devices.presence import Presence
from mpifed.schedule.factory import Devices, make_schedule, planned_rounds
from mpifed.schedule.work.rule import Costs
from mpifed.storage.trace_writer import TraceWriter

UNEVALUATED = {"rounds": 6, "run": {"eval_every": 7}}


def many(clients):
    return {"data": {"kind": "quadratic", "clients": clients, "dimension": 50}, "work": {"kind": "steps", "steps": 1}}


@pytest.fixture
def seldom_published(monkeypatch):
    monkeypatch.setattr(recorder, "_SHORTEST_SPACING_SECONDS", 10**6)


def a_round_on(ranks, *layers):
    return mpifed.plan(layered(*layers), ranks=ranks)["round"]


@pytest.mark.parametrize("name", ["fednova", "scaffold", "feddyn"])
def test_a_ranks_messages_grow_with_its_clients_and_log_r(seldom_published, name):
    for ranks in (4, 64, 1024):
        half = {"cohort": {"kind": "uniform", "size": 5 * ranks}, "rounds": 4, "run": {"eval_every": 0}}
        sent = a_round_on(ranks, many(10 * ranks), ALGORITHMS[name], {"local": {"momentum": 0}}, half)
        assert sent["collectives"] == 1
        assert 2 * np.log2(ranks) <= sent["messages"] <= 2 * np.log2(ranks) + 3 * 2 * 5 * (name != "fednova")
        assert sent["network_seconds"] == pytest.approx(sent["messages"] * 20e-6 + sent["bytes"] / 1e9)


COUNTING = """
import collections, json, sys
import mpifed
from mpifed.recording import recorder
from mpifed.parallel import world
from mpifed.simulation import Simulation
recorder._SHORTEST_SPACING_SECONDS, calls, rounds = 1e6, collections.Counter(), []
class Counting:
    def __init__(self, comm): self.comm = comm
    def __getattr__(self, name):
        calls[name] += 1
        return getattr(self.comm, name)
advance = Simulation.advance
def counted(simulation, *given):
    if not isinstance(simulation.world.comm, Counting):
        object.__setattr__(simulation.world, "comm", Counting(simulation.world.comm))
    calls.clear()
    found = advance(simulation, *given)
    rounds.append({name: count for name, count in calls.items() if name != "Iprobe"})
    return found
Simulation.advance = counted
world.World.allgather = lambda self, value: self.broadcast(self.gather(value))
for number, settings in enumerate(json.loads(sys.argv[1])):
    mpifed.run(settings, out=f"out{number}")
print(json.dumps(rounds))
"""


@pytest.mark.mpi
def test_a_real_round_has_one_collective_and_state_stays_at_home():
    even = layered(many(12), ALGORITHMS["scaffold"], {"rounds": 3, "run": {"eval_every": 0}}).model_dump()
    uneven = even | {"work": {"kind": "steps", "steps": [9, 1, 1] * 4}}
    lines = call(on_ranks(3, sys.executable, "-c", COUNTING, json.dumps([even, uneven]))).stdout
    ranks = [json.loads(f"[{line}]") for line in lines.replace("\n", "").strip("[]").split("][")]
    assert len(ranks) == 3 and all(rounds[1] == {"Iallreduce": 1} for rounds in ranks)
    # Rank 0 has all the long jobs, and lends one to each of the others.
    assert sorted((rounds[4]["isend"], rounds[4]["recv"], rounds[4]["Iallreduce"]) for rounds in ranks) == [
        (1, 1, 1),
        (1, 1, 1),
        (2, 2, 1),
    ]


def test_plan_predicts_a_round(capsys, monkeypatch):
    monkeypatch.setattr(forecast, "TRIAL_SECONDS", 0.2)
    for case in (UPLOADS["all_at_once_fednova"], MODELS["own_loss"], PERSONAL["fedbn"], ALGORITHMS["fedbuff"]):
        found = a_round_on(16, BLOBS, case)
        assert 0 < found["train_seconds"] < found["compute_seconds"] < found["seconds"] and found["efficiency"] < 0.3
    assert main(["plan", *words(SMALL), "--ranks", "2"]) == 0 and "on 2 ranks like this cpu" in capsys.readouterr().out
    assert not list(Path().iterdir())


def buffered(clients, concurrency, **clock):
    cohort = {"kind": "buffered", "concurrency": concurrency, "buffer": 10}
    clock = {"step_seconds": {"kind": "lognormal", "median": 1.0, "sigma": 1.0}} | clock
    experiment, ones = layered(many(clients), {"cohort": cohort, "clock": clock}), np.ones(clients, int)
    return make_schedule(experiment, ones, ones / clients, Costs(1, 1, 1), Devices.read(experiment, clients))


def test_buffered_rounds_leave_nothing_behind():
    held = []
    gc.disable()
    tracemalloc.start()
    try:
        held += [tracemalloc.get_traced_memory()[0] for _ in planned_rounds(buffered(4000, 2000), 60)]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held[-1] < 1.2 * held[5]


def write_shifts(clients, online):
    """About `online` clients at any time."""
    starts = np.arange(clients) * 50 / online
    rows = np.c_[np.arange(clients), starts, starts + 50, np.full(clients, clients * 50 / online)]
    np.savetxt("shifts.csv", rows, delimiter=",", header="client,start,end,period", comments="")


def test_with_few_online_a_buffered_round_does_not_look_at_everyone(monkeypatch):
    write_shifts(20_000, online=5)
    plans, looked_at, look = (
        planned_rounds(buffered(20_000, 100, availability="shifts.csv"), 4),
        [],
        OnlineIntervals._latest_repetition,
    )
    next(plans)
    monkeypatch.setattr(
        OnlineIntervals,
        "_latest_repetition",
        lambda self, rows, time: looked_at.append(len(rows)) or look(self, rows, time),
    )
    assert sum(len(plan.used) for plan in plans) == 30 and sum(looked_at) < 5_000


INTERVALS = st.tuples(st.integers(0, 599), st.integers(0, 30), st.integers(1, 9), st.sampled_from(["", 10, 17]))


@given(st.lists(INTERVALS, min_size=1, max_size=30), st.lists(st.integers(0, 500), max_size=12), st.integers(0, 3))
def test_presence_answers_as_a_look_at_everyone_does(intervals, tenths, busy):
    rows = [f"{client},{start / 3},{start / 3 + length},{period}" for client, start, length, period in intervals]
    Path("online.csv").write_text("\n".join(["client,start,end,period", *rows]))
    availability, everyone = read_availability("online.csv", 600), np.arange(600)
    presence, is_busy = Presence(availability, everyone, 600), everyone % 4 < busy
    for time in [*sorted(tenths), *tenths[:2]]:
        online = availability.is_online(everyone, time / 10)
        assert (presence.is_online(time / 10) == online).all()
        assert presence.next_online(time / 10, is_busy) == availability.next_online(
            everyone[~online & ~is_busy], time / 10
        )


def test_a_launch_rehearses_only_for_a_moment(caplog):
    Path("online.csv").write_text("client,start,end\n0,0,1e12\n1,0,1e12\n")
    with caplog.at_level("INFO"):
        set_up(layered(many(2), {"rounds": 10**9, "clock": {"availability": "online.csv"}}), World())
    assert "`mpifed plan` goes through all rounds" in caplog.text


def test_a_checkpoint_copies_no_trace_and_loses_no_row(run, seldom_published, monkeypatch):
    settings = (BLOBS, ALGORITHMS["ditto"], {"rounds": 9, "run": {"checkpoint_rounds": 1}})
    patience = {"stop": {"patience": 99}, "partition": {"validation_fraction": 0.2}}
    copies, publish = [], TraceWriter.publish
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
    settings, elsewhere = (BLOBS, ALGORITHMS["scaffold"]), 'cd "${PMI_RANK:-$OMPI_COMM_WORLD_RANK}" && exec "$@"'
    for rank in range(2):
        Path(str(rank)).mkdir()
    job = on_ranks(2, "sh", "-c", elsewhere, "sh", *MPIFED, "run", *words(*settings), "--out", "out")
    call([*job, "--stop-after", 2], status=75)
    assert "damaged" not in call(job).stderr
    assert_same_bits("0/out", run(*settings).folder)
    assert not list(Path("1").iterdir())


def test_label_counts_are_compressed(run):
    clients, x = 3000, np.zeros((6000, 1))
    data = {"x": x, "y": np.arange(6000) % 500, "client": np.arange(6000) // 2}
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
    assert call(on_ranks(2, sys.executable, "-c", script)).stdout.count("has been run again") == 1


@pytest.mark.parametrize("case", [ALGORITHMS["ditto"], PERSONAL["fedper"]], ids=["ditto", "fedper"])
def test_personal_evaluation_visits_only_the_clients_whose_models_are_new(run, monkeypatch, case):
    chunks, evaluation_batch = [], BatchLoader.evaluation_batch
    monkeypatch.setattr(
        BatchLoader, "evaluation_batch", lambda *given: chunks.append(len(given[3])) or evaluation_batch(*given)
    )
    result = run(BLOBS, FLOAT64, case, {"data": {"args": {"sizes": [2] * 500}}})
    own_models = 3 * 4 if case is ALGORITHMS["ditto"] else 3 + 6 + 9 + 12
    assert sum(chunks) <= own_models + 5 * 2 * 2
    assert result.rounds.personal_loss.iloc[-1] == pytest.approx(result.clients.personal_loss.mean(), rel=1e-12)
    if case is ALGORITHMS["ditto"]:
        untrained = result.clients.drop(result.updates.client)
        np.testing.assert_allclose(untrained.personal_loss, untrained.test_loss, 1e-12)


def test_a_stale_file_is_read_again(run, monkeypatch):
    """NFS is not at hand, so the first reads fail as they do there."""
    folder, failures, open_file = run(SMALL).folder, [errno.ESTALE] * 2, Path.open

    class Stale(io.FileIO):
        def readinto(self, buffer):
            if failures and self.tell():
                raise OSError(failures.pop(), "Stale file handle")
            return super().readinto(buffer)

    monkeypatch.setattr(Path, "open", lambda path, mode: Stale(path) if mode == "rb" else open_file(path, mode))
    assert mpifed.read_trace(folder).status == "finished" and not failures


def test_too_little_host_memory_is_named(run, caplog, monkeypatch):
    with pytest.raises(mpifed.BadInput, match=r"Training did not fit in the host's memory .*local\.batch_size"):
        run(BLOBS, {"algorithm": {"kind": "python", "factory": own("Greedy")}})
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    run(many(2000), ALGORITHMS["scaffold"], {"rounds": 1})
    assert "most of it for the clients' state" in caplog.text and "lower partition.clients" in caplog.text
