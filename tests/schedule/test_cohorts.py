"""Whom each kind of cohort draws, and what that costs in energy."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import BLOBS, CHOICES, FLOAT64, NINE
from clocks import six_points
from helpers import words
from users_code import blobs

from mpifed import BadInput
from mpifed.cli.main import main


def test_poisson_draws_each_client_by_itself(run):
    result = run(six_points(), {"rounds": 1500, "cohort": {"kind": "poisson", "rate": 0.2}})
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
    updates = run(six_points(), settings).updates
    jobs = updates.assign(started=updates["round"] - updates.staleness).sort_values("start_time")
    gaps = jobs.groupby("client").started.shift(-1) - jobs["round"]
    assert gaps[jobs.status == 0].min() == 3 and gaps[jobs.status != 0].min() < 3
    with pytest.raises(BadInput, match="min_separation = 4 with"):
        run(six_points(), settings, {"cohort": {"min_separation": 4}})


def test_power_of_choice_takes_the_highest_losses(run):
    data = blobs(**NINE["data"]["args"])
    cohort = {"kind": "power_of_choice", "size": 3, "candidates": 9}
    for rounds in (1, 2, 3):
        settings = (BLOBS, NINE, FLOAT64, {"model": {"kind": "linear"}, "cohort": cohort})
        before, after = (run(*settings, {"rounds": number}) for number in (rounds, rounds + 1))
        bias, weight = sorted(before.model.values(), key=np.ndim)
        outputs = torch.tensor(data["x"] @ weight.T + bias)
        losses = torch.nn.functional.cross_entropy(outputs, torch.tensor(data["y"]), reduction="none").numpy()
        means = np.bincount(data["client"], losses) / np.bincount(data["client"])
        last = after.updates.tail(3)
        assert last.client.tolist() == sorted(np.argsort(-means)[:3]) and set(last.weight) == {1 / 3}


def test_candidates_are_drawn_by_weight(run):
    cohort = {"kind": "power_of_choice", "size": 1, "candidates": 1}
    drawn = run(six_points(weights=[1, 1, 1, 1, 6, 10]), {"rounds": 600, "cohort": cohort}).updates.client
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


def test_rounds_are_empty_while_all_who_can_come_rest(run):
    Path("online.csv").write_text("client,start,end,period\n0,0,9,9\n")
    cohort = {"kind": "uniform", "size": 1, "min_separation": 3}
    result = run(six_points(), {"rounds": 7, "cohort": cohort, "clock": {"availability": "online.csv"}})
    assert result.updates["round"].tolist() == [1, 4, 7]


@pytest.mark.parametrize(("candidates", "reason"), [(2, "more than cohort.candidates"), (6, "only 5 clients")])
def test_too_few_or_too_many_candidates_are_refused(run, candidates, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, {"cohort": {"kind": "power_of_choice", "candidates": candidates}})
