"""`[stop]` finishes a run, and a run that was finished so can go on."""

from pathlib import Path

import numpy as np
import pytest
from cases import BLOBS, NINE
from clocks import six_points
from helpers import assert_same_bits, words

from mpifed import BadInput
from mpifed.cli.main import main

VALIDATED = {"rounds": 40, "partition": {"validation_fraction": 0.3}}


def first_without_gain(scores, patience):
    scores = scores.dropna()
    return next(
        scores.index[place] for place in range(len(scores)) if place - scores.iloc[: place + 1].argmax() >= patience
    )


@pytest.mark.parametrize("key", ["patience", "accuracy", "loss", "sim_seconds"])
def test_stopping_and_going_on(run, key):
    layers = (BLOBS, NINE, VALIDATED, {"run": {"eval_every": 2}})
    whole = run(*layers)
    rounds = whole.rounds
    value, expected = {
        "patience": (3, first_without_gain(rounds.validation_accuracy, 3)),
        "accuracy": (0.8, (rounds.validation_accuracy >= 0.8).idxmax()),
        "loss": (rounds.validation_loss[10], (rounds.validation_loss <= rounds.validation_loss[10]).idxmax()),
        "sim_seconds": (rounds.sim_time[7], 7),
    }[key]
    assert 3 < expected < 40
    stop = {"stop": {key: value}}
    direct = run(*layers, stop)
    assert len(direct.rounds) - 1 == expected and np.isfinite(direct.rounds.test_loss.iloc[-1])
    run(*layers, {"rounds": expected - 3}, out="out")
    assert_same_bits(run(*layers, stop, out="out").folder, direct.folder)
    assert len(run(*layers, stop, out="out").launches) == 2, "it was finished already"
    assert_same_bits(run(*layers, out="out").folder, whole.folder)


def test_a_last_evaluation_stops_no_longer_run(run):
    layers = (BLOBS, NINE, VALIDATED, {"run": {"eval_every": 5}})
    stop = {"stop": {"loss": run(*layers, {"rounds": 7}).rounds.validation_loss[7]}}
    run(*layers, stop, {"rounds": 7}, out="out")
    assert_same_bits(run(*layers, stop, out="out").folder, run(*layers, stop).folder)


def test_rounds_that_are_never_reached_need_no_clients(run):
    Path("online.csv").write_text("client,start,end\n0,0,100\n1,0,100\n")
    timed = (six_points(), {"work": {"kind": "deadline", "seconds": 10}, "clock": {"availability": "online.csv"}})
    assert main(["plan", *words(*timed, {"stop": {"sim_seconds": 100}})]) == 0
    private = {"privacy": {"clip_norm": 1, "noise_multiplier": 1}, "algorithm": {"kind": "fedavg"}}
    assert len(run(*timed, private, {"stop": {"epsilon": 10}}).rounds) == 5


def test_the_reason_is_told(capsys):
    assert main(["run", *words(BLOBS, {"stop": {"sim_seconds": 1}})]) == 0
    assert "finished after 1 rounds, because stop.sim_seconds was reached" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"stop": {"patience": 2}}, "Set partition.validation_fraction"),
        (VALIDATED | {"stop": {"loss": 0}, "run": {"eval_every": 0}}, "needs evaluations"),
    ],
)
def test_a_stop_that_could_never_be_judged_is_refused(run, settings, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, settings)
