"""The server cannot know who will vanish, so a synchronous round waits until it finds out."""

from pathlib import Path

import numpy as np
import pytest
from clocks import clients_at, leaving_at

from mpifed import BadInput
from mpifed.storage.checkpoint import read_checkpoint, write_checkpoint


def test_a_round_waits_for_a_client_that_will_vanish(run):
    result = run(clients_at(1, 100), leaving_at(999, 50))
    assert result.rounds.sim_time.tolist() == [0, 50]
    assert result.updates[["status", "compute_seconds", "idle_seconds"]].to_numpy().tolist() == [[0, 1, 49], [2, 50, 0]]


@pytest.mark.parametrize(
    ("ends", "length", "statuses"),
    [((999, 999, 50), 10, [0, 0, 1]), ((999, 5, 50), 50, [0, 2, 2]), ((999, 5, 999), 100, [0, 2, 0])],
)
def test_keep_ends_a_round_only_once_that_many_have_arrived(run, ends, length, statuses):
    result = run(clients_at(1, 10, 100), leaving_at(*ends), {"cohort": {"kind": "uniform", "size": 3, "keep": 2}})
    assert result.rounds.sim_time[1] == length and result.updates.status.tolist() == statuses


def test_a_round_waits_for_random_dropouts(run):
    result = run(clients_at(1, 100), {"rounds": 100, "clock": {"dropout": 0.5}, "run": {"eval_every": 0}})
    slow = result.updates.query("client == 1 and status == 2")
    assert np.diff(result.rounds.sim_time)[slow["round"] - 1].mean() == pytest.approx(50, abs=12)


def test_a_private_run_whose_past_is_not_its_schedules_is_refused(run):
    private = {"privacy": {"clip_norm": 1, "noise_multiplier": 1}, "algorithm": {"kind": "fedavg"}}
    layers = (clients_at(1, 100), leaving_at(999, 50), private)
    run(*layers, out="out")
    run(*layers, {"rounds": 2}, out="out")
    checkpoint = read_checkpoint(Path("out/checkpoint.h5").rename("whole.h5"))
    attributes = {name: value for name, value in checkpoint.attributes.items() if name != "format_version"}
    write_checkpoint(Path("out/checkpoint.h5"), attributes | {"sim_time": 2.0}, checkpoint.arrays, ())
    with pytest.raises(BadInput, match="ended at 2 s, and its schedule ends that round at 51 s"):
        run(*layers, {"rounds": 3}, out="out")
