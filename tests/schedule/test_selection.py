"""Who is drawn, what it costs in energy, and when a run is finished."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import BLOBS, CHOICES, FLOAT64, NINE, UPLOADS
from helpers import assert_same_bits, words
from users_code import blobs

from mpifed import BadInput
from mpifed.cli.main import main

VALIDATED = {"rounds": 40, "partition": {"validation_fraction": 0.3}}


def points(**more):
    data = {"kind": "quadratic", "optima": [[float(n)] for n in range(6)], **more}
    return {"data": data, "work": {"kind": "steps", "steps": 1}, "run": {"eval_every": 0}}


def test_poisson_draws_each_client_by_itself(run):
    result = run(points(), {"rounds": 1500, "cohort": {"kind": "poisson", "rate": 0.2}})
    sizes = result.rounds.participants[1:]
    assert result.updates.client.value_counts().tolist() == pytest.approx([300] * 6, abs=50)
    assert ((sizes == 0).mean(), sizes.var()) == pytest.approx((0.8**6, 6 * 0.2 * 0.8), abs=0.08)


@pytest.mark.parametrize(
    "cohort",
    [
        {"kind": "uniform", "size": 2},
        {"kind": "weighted", "size": 2},
        {"kind": "poisson", "rate": 0.33},
        {"kind": "buffered", "concurrency": 4, "buffer": 2},
        {"kind": "power_of_choice", "size": 2, "candidates": 4},
    ],
    ids=lambda cohort: cohort["kind"],
)
def test_min_separation(run, cohort):
    settings = {"rounds": 60, "cohort": cohort | {"min_separation": 3}, "clock": {"dropout": 0.2, "jitter": 0.5}}
    updates = run(points(), settings).updates
    jobs = updates.assign(started=updates["round"] - updates.staleness).sort_values("start_time")
    gaps = jobs.groupby("client").started.shift(-1) - jobs["round"]
    assert gaps[jobs.status == 0].min() == 3 and gaps[jobs.status != 0].min() < 3
    with pytest.raises(BadInput, match="min_separation = 4 with"):
        run(points(), settings, {"cohort": {"min_separation": 4}})


def test_power_of_choice_takes_the_highest_losses(run):
    data, cohort = blobs(**NINE["data"]["args"]), {"kind": "power_of_choice", "size": 3, "candidates": 9}
    for rounds in (1, 2, 3):
        settings = (BLOBS, NINE, FLOAT64, {"model": {"kind": "linear"}, "cohort": cohort})
        before, after = (run(*settings, {"rounds": number}) for number in (rounds, rounds + 1))
        bias, weight = sorted(before.model.values(), key=np.ndim)
        outputs = torch.tensor(data["x"] @ weight.T + bias)
        losses = torch.nn.functional.cross_entropy(outputs, torch.tensor(data["y"]), reduction="none").numpy()
        means, last = np.bincount(data["client"], losses) / np.bincount(data["client"]), after.updates.tail(3)
        assert last.client.tolist() == sorted(np.argsort(-means)[:3]) and set(last.weight) == {1 / 3}


def test_candidates_are_drawn_by_weight(run):
    cohort = {"kind": "power_of_choice", "size": 1, "candidates": 1}
    drawn = run(points(weights=[1, 1, 1, 1, 6, 10]), {"rounds": 600, "cohort": cohort}).updates.client
    assert np.bincount(drawn) / 600 == pytest.approx([0.05] * 4 + [0.3, 0.5], abs=0.05)


def test_energy_is_what_was_really_spent(run, capsys):
    clock = {"compute_watts": [1, 2, 3, 4, 5], "radio_watts": 0.5, "uplink_mbps": 0.001, "dropout": 0.3}
    layers = (BLOBS, {"clock": clock, "cohort": {"keep": 1}})
    updates = run(*layers).updates
    assert set(updates.status) == {0, 1, 2}
    assert updates.joules.tolist() == pytest.approx(
        (updates.client + 1) * updates.compute_seconds + updates.link_seconds / 2
    )
    assert run(BLOBS).updates.joules.isna().all()
    main(["plan", "--json", *words(*layers)])
    assert json.loads(capsys.readouterr().out)["joules"] == pytest.approx(updates.joules.sum())


def test_a_plan_that_needs_training_says_so(capsys):
    for case, count in ((CHOICES["power_of_choice"], 1), (CHOICES["own_cohort"], 1), ({}, 0)):
        assert main(["plan", *words(BLOBS, NINE, case)]) == 0
        assert capsys.readouterr().out.count("These are estimates") == count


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
    timed = (points(), {"work": {"kind": "deadline", "seconds": 10}, "clock": {"availability": "online.csv"}})
    assert main(["plan", *words(*timed, {"stop": {"sim_seconds": 100}})]) == 0
    private = {"privacy": {"clip_norm": 1, "noise_multiplier": 1}, "algorithm": {"kind": "fedavg"}}
    assert len(run(*timed, private, {"stop": {"epsilon": 10}}).rounds) == 5


def test_rounds_are_empty_while_all_who_can_come_rest(run):
    Path("online.csv").write_text("client,start,end,period\n0,0,9,9\n")
    cohort = {"kind": "uniform", "size": 1, "min_separation": 3}
    result = run(points(), {"rounds": 7, "cohort": cohort, "clock": {"availability": "online.csv"}})
    assert result.updates["round"].tolist() == [1, 4, 7]


def test_the_reason_is_told(capsys):
    assert main(["run", *words(BLOBS, {"stop": {"sim_seconds": 1}})]) == 0
    assert "finished after 1 rounds, because stop.sim_seconds was reached" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"stop": {"patience": 2}}, "Set partition.validation_fraction"),
        (VALIDATED | {"stop": {"loss": 0}, "run": {"eval_every": 0}}, "needs evaluations"),
        ({"cohort": {"kind": "power_of_choice", "candidates": 2}}, "more than cohort.candidates"),
        ({"cohort": {"kind": "power_of_choice", "candidates": 6}}, "only 5 clients"),
    ],
)
def test_refusals(run, settings, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, settings)


@pytest.mark.slow
def test_a_report_draws_the_costs_that_runs_have(run):
    run(BLOBS, NINE, out="runs/plain")
    assert main(["report", "runs", "--figures", "without"]) == 0 and not Path("without/costs.png").exists()
    run(BLOBS, NINE, UPLOADS["private_top_k_fednova"], {"clock": {"compute_watts": 2}}, out="runs/costly")
    run(BLOBS, NINE, UPLOADS["clipping_fedavg"], out="runs/clipped")
    assert main(["report", "runs", "--figures", "with"]) == 0 and Path("with/costs.png").exists()
    assert "Epsilon is at delta 1e-05. Energy counts" in Path("runs/report.html").read_text()
