"""Real MPI jobs that fail, are signalled or are killed."""

import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import psutil
import pytest
from cases import ALGORITHMS, BLOBS, MODELS
from helpers import (
    MPIFED,
    OPEN_MPI,
    SMALL,
    assert_same_bits,
    call,
    cli,
    ended,
    kill,
    on_ranks,
    own,
    require,
    run_code,
    saved_round,
    started,
    wait_for,
    words,
)

import mpifed
from mpifed.cli.main import main

pytestmark = pytest.mark.mpi


def troubled(**args):
    return {"model": {"kind": "python", "factory": own("Troubled"), "args": args}, "cohort": {"kind": "all"}}


@pytest.mark.parametrize(
    ("word", "reason"), [("local.lrr=1", "Did you mean local.lr?"), ("cohort.size=99", "only 30 clients")]
)
def test_bad_input_is_told_once_and_every_rank_exits_2(word, reason):
    record = ["sh", "-c", '"$@"; echo $? >> statuses', "sh"]
    errors = call(on_ranks(3, *record, *MPIFED, "run", "cohort.kind=uniform", "cohort.size=3", word)).stderr
    assert len(errors.splitlines()) == 1 and reason in errors
    assert Path("statuses").read_text().split() == ["2"] * 3 and not Path("runs").exists()


def test_an_exception_on_one_rank_ends_the_job_and_names_it():
    errors = cli("run", *words(BLOBS, troubled(crash_on_rank=1), {"rounds": 10**6}), ranks=2, status=1).stderr
    assert "a bug in the model" in errors and "rank 1 of 2" in errors


def test_divergence_exits_3():
    done = cli("run", *words(SMALL, {"local": {"lr": 1e30}}), ranks=2, status=3)
    assert done.stderr.count("In round 1, the update of client 0") == 1
    trace = mpifed.read_trace("runs/default")
    assert trace.status == "diverged"
    assert trace.launches[0]["mpi_vendor"].startswith("Open MPI" if OPEN_MPI else "MPICH")


@pytest.mark.parametrize(("number", "target"), [(signal.SIGUSR1, "launcher"), (signal.SIGTERM, 1), (signal.SIGINT, 0)])
def test_a_signal_stops_all_ranks_in_the_middle_of_a_long_round(number, target):
    """Once `slow` exists, a round would take far longer than the test waits."""
    settings = (
        BLOBS,
        troubled(slow_while=str(Path("slow").absolute())),
        {"rounds": 10**6, "work": {"kind": "steps", "steps": 500}},
    )
    with started(on_ranks(2, *MPIFED, "run", *words(*settings), "run.checkpoint_rounds=1", "--out", "out")) as job:
        wait_for(lambda: saved_round("out") > 0)
        Path("slow").touch()
        pids = [wait_for(lambda file=Path(f"slow.{rank}"): file.exists() and file.read_text()) for rank in range(2)]
        os.kill(job.pid if target == "launcher" else int(pids[target]), number)
        assert f"stopped by {number.name}" in ended(job, 75, within=40).stderr
    trace = mpifed.read_trace("out")
    assert trace.status == "stopped" and trace.rounds["round"].iloc[-1] == saved_round("out")


IMPATIENT = """
import sys
from mpifed.cli.main import main
from mpifed.launch import hang_detector
hang_detector.PATIENCE_SECONDS = float(sys.argv[1])
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize(
    ("patience", "signals"), [(2, [signal.SIGUSR1]), (600, [signal.SIGINT] * 2)], ids=["a while", "twice"]
)
def test_a_stuck_rank_is_named_with_its_stack(patience, signals):
    settings = words(
        BLOBS, {"algorithm": {"kind": "python", "factory": own("Hanging")}, "run": {"checkpoint_rounds": 1}}
    )
    with started(on_ranks(2, sys.executable, "-c", IMPATIENT, patience, "run", *settings, "--out", "out")) as job:
        stuck = int(wait_for(lambda: Path("stuck").exists() and Path("stuck").read_text()))
        for number in signals:
            os.kill(stuck if number == signal.SIGINT else job.pid, number)
            time.sleep(1)
        errors = ended(job, None, within=40).stderr
    assert re.search("rank 1 of 2, on .*, is stuck here", errors) and "pthread_mutex_lock" in errors
    assert errors.count("is stuck here") == 1 and saved_round("out") == 1


def test_walltime_stops_a_run_and_fails_one_that_gets_nowhere(capsys):
    endless = words(SMALL, {"rounds": 10**8})
    errors = cli("run", *endless, "clock.real_time=100", "--walltime", "0:01", status=1).stderr
    assert "before one round was finished" in errors
    # In this process, where torch is loaded already, so that a busy machine still finishes a round.
    assert main(["run", *endless, "--walltime", "0:10"]) == 75
    assert "stopped by the time limit" in capsys.readouterr().err
    assert saved_round("runs/default") > 0


def read_every_dataset(file):
    def read(name, item):
        if isinstance(item, h5py.Dataset):
            assert item[()] is not None

    with h5py.File(file, "r") as content:
        content.visititems(read)


def test_kill_9_at_random_moments(run):
    """MPIFED_TEST_KILLS=100 makes it a hundred. On two ranks, the clients' state is in parts."""
    settings = (BLOBS, ALGORITHMS["scaffold"], MODELS["batch_norm"], {"rounds": 10**6, "run": {"checkpoint_rounds": 1}})
    chance = random.Random(0)
    for _ in range(int(os.environ.get("MPIFED_TEST_KILLS", 3))):
        before = set(Path("out").glob(".*.draft"))
        with started(on_ranks(chance.choice([1, 2, 2, 2]), *MPIFED, "run", *words(*settings), "--out", "out")) as job:
            wait_for(lambda before=before: set(Path("out").glob(".*.draft")) - before or job.poll() is not None)
            time.sleep(chance.uniform(0, 0.6))
            assert job.poll() is None, job.stderr.read()
            kill(job)
        for file in Path("out").glob("*.h5"):
            read_every_dataset(file)
    last = {"rounds": saved_round("out") + 3, "run": {"checkpoint_rounds": 10**6}}
    resumed = run(*settings, last, out="out")
    assert_same_bits(resumed.folder, run(*settings, last).folder)
    assert resumed.timings.query("rank == 0")["round"].tolist() == list(range(1, last["rounds"] + 1))


def test_separate_worlds_of_one_rank_are_refused():
    assert "each is a separate world" in cli("run", status=2, SLURM_STEP_NUM_TASKS="4").stderr


@pytest.mark.slow
def test_run_from_python_on_part_of_the_ranks(run):
    script = f"""
from mpi4py import MPI
import mpifed
group = MPI.COMM_WORLD.rank // 2
rows = []
trace = mpifed.run({SMALL}, out=f"group{{group}}", comm=MPI.COMM_WORLD.Split(group), on_round=rows.append)
found = MPI.COMM_WORLD.gather((trace.launches[0]["ranks"], len(trace.rounds), len(rows)))
print(found or "", end="")
"""
    assert run_code(script, ranks=3).stdout == "[(2, 4, 3), (2, 4, 0), (1, 4, 3)]"
    assert_same_bits("group0", "group1")


def test_long_messages_go_in_pieces():
    script = """
import numpy as np
from mpifed.parallel import world
world._VALUES_A_MESSAGE = 4
ranks = world.World.start()
values = np.arange(11) * (ranks.rank + 1)
ranks.allreduce(values)
assert (values == 3 * np.arange(11)).all()
"""
    run_code(script, ranks=2)


def test_stragglers_show_in_the_timings():
    settings = {
        "rounds": 3,
        "data": {"kind": "quadratic", "optima": [[0.0], [1.0]]},
        "clock": {"step_seconds": [0.01, 1.0], "real_time": 0.5},
    }
    cli("run", *words(settings), ranks=2)
    timings = mpifed.read_trace("runs/default").timings.groupby("rank").median()
    assert timings.train_seconds[1] >= 0.5 and timings.wait_seconds[0] > timings.wait_seconds[1]


@pytest.mark.mpich
@pytest.mark.slow
def test_eight_ranks_hold_one_copy_of_the_data(fashion_mnist):
    settings = {"rounds": 10**6, "data": {"kind": "fashion_mnist"}, "run": {"checkpoint_rounds": 1, "device": "cpu"}}
    with started(on_ranks(8, *MPIFED, "run", *words(settings), "--out", "out")) as job:
        wait_for(lambda: saved_round("out") > 0)
        maps = [
            area
            for rank in psutil.Process(job.pid).children(recursive=True)
            for area in rank.memory_maps()
            if area.path.endswith("x.npy")
        ]
    one_copy = 70_000 * 784
    assert len(maps) == 8 and sum(area.rss for area in maps) > 5 * one_copy
    assert sum(area.pss for area in maps) < 1.02 * one_copy and not any(area.anonymous for area in maps)


@pytest.mark.mpich
@pytest.mark.slow
def test_two_hosts_over_tcp_give_the_same_bits(run):
    require(
        not subprocess.run("unshare --net --mount ip link", shell=True, capture_output=True).returncode,
        "needs root and iproute2",
    )
    Path("enter").write_text(
        '#!/bin/sh\nhost=$1; shift\nexec ip netns exec "$host" unshare --uts sh -c "hostname $host; $*"\n'
    )
    Path("enter").chmod(0o755)
    script = """
        mount -t tmpfs none /run
        ip netns add 10.9.0.1; ip netns add 10.9.0.2
        ip link add eth0 netns 10.9.0.1 type veth peer name eth0 netns 10.9.0.2
        for host in 10.9.0.1 10.9.0.2; do
            ip -n $host addr add $host/24 dev eth0; ip -n $host link set eth0 up; ip -n $host link set lo up
        done
        # The kernel reports the carrier up to a second later, and MPI passes over a link without one.
        for host in 10.9.0.1 10.9.0.2; do
            timeout 60 sh -c "until ip -n $host link show eth0 | grep -q 'state UP'; do sleep 0.1; done"
        done
        ip netns exec 10.9.0.1 mpirun -launcher rsh -launcher-exec "$PWD/enter" -localhost 10.9.0.1 \\
            -hosts 10.9.0.1,10.9.0.2 -n 2 "$@"
        ip netns exec 10.9.0.2 cat /sys/class/net/eth0/statistics/tx_bytes
    """
    settings = (BLOBS, ALGORITHMS["scaffold"], {"model": {"hidden": [5000]}})
    job = [*MPIFED, "run", *words(*settings), "--out", "out", "--quiet"]
    sent = call(["unshare", "--net", "--mount", "sh", "-ec", script, "sh", *job], UCX_TLS="tcp,self").stdout
    assert int(sent) > 4 * 8 * 45_000, "the sums really crossed the link"
    assert len(mpifed.read_trace("out").launches[0]["hosts"]) == 2
    assert_same_bits("out", run(*settings).folder)


def test_a_users_forked_processes_neither_stop_a_run_nor_hold_it_up():
    script = f"""
import multiprocessing, time, torch, mpifed
from mpifed.launch import hang_detector
hang_detector.PATIENCE_SECONDS = 0.1
def model(shape, outputs):
    fork = multiprocessing.get_context("fork")
    ended, outliving = (fork.Process(target=time.sleep, args=[600], daemon=True) for _ in "ab")
    ended.start()
    outliving.start()
    time.sleep(1)
    ended.terminate()
    ended.join()
    time.sleep(1)
    return torch.nn.Linear(shape[0], outputs)
print(mpifed.run({SMALL}, model=model, out="out").status)
"""
    with started([sys.executable, "-c", script]) as job:
        assert "finished" in ended(job, 0, within=90).stdout
