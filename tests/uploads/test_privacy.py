"""The noise has its due size, and each epsilon is one that the run has earned."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from cases import BLOBS, NINE
from helpers import assert_same_bits, cli, datasets, own, words
from known_updates import FEDAVG, KNOWN, close, sending  # noqa: F401

import mpifed
from mpifed import BadInput
from mpifed.cli.main import main
from mpifed.uploads.privacy import poisson_accountant
from mpifed.uploads.privacy.schedule_accountant import ScheduleAccountant, gaussian_epsilon

PRIVACY = KNOWN["privacy"]
NOISE = {"privacy": {"clip_norm": 0.5, "noise_multiplier": 2.0}, **FEDAVG}
POISSON = {"cohort": {"kind": "poisson", "rate": 0.1}}
HUNDRED = {"data": {"kind": "quadratic", "clients": 100, "dimension": 1}, "work": {"kind": "steps", "steps": 1}}
STILL = {"data": {"kind": "quadratic", "optima": [[0.0] * 4000] * 6}, "local": {"lr": 1e-30}, "run": {"device": "cpu"}}
"""Every update is 0, to rounding."""


@pytest.fixture
def plan(capsys):
    def planned(*layers):
        assert main(["plan", "--json", *words(*layers)]) == 0
        return json.loads(capsys.readouterr().out)

    return planned


@pytest.mark.parametrize("case", PRIVACY["gaussian"]["cases"], ids=lambda case: case["mu"])
def test_gaussian_epsilons(case):
    close(gaussian_epsilon(case["mu"], case["delta"]), case["epsilon"])


@pytest.mark.parametrize(
    "case", [*PRIVACY["poisson"]["cases"], PRIVACY["half_the_noise"]], ids=lambda case: case["pld"]
)
def test_amplified_epsilons(plan, case):
    privacy = {"noise_multiplier": case["z"], "delta": case["delta"]}
    settings = {"rounds": case["rounds"], "privacy": privacy, "cohort": {"rate": case["q"]}}
    found = plan(HUNDRED, NOISE, POISSON, settings)
    assert found["epsilon"] == pytest.approx(case["pld"], abs=1e-3)
    assert found["epsilon_basis"] == "with amplification"
    assert found["epsilon"] >= case.get("closed_form", case.get("prv_lower_estimate_upper", [0])[0])


def test_a_target_epsilon(plan):
    case = PRIVACY["calibration"]
    settings = {"rounds": case["rounds"], "privacy": {"clip_norm": 1, "epsilon": case["epsilon"]}}
    found = plan(HUNDRED, FEDAVG, {"cohort": {"kind": "poisson", "rate": case["q"]}}, settings)
    assert found["noise_multiplier"] == case["z"]
    assert found["epsilon"] == pytest.approx(case["reached"], abs=1e-3)


@pytest.mark.parametrize("case", PRIVACY["schedule"]["cases"], ids=lambda case: case["lambda"])
def test_epsilon_from_a_schedule(case):
    counts = np.array(PRIVACY["schedule"]["a_by_client_and_round"])

    def accountant(rows):
        return ScheduleAccountant(lambda: ((a.nonzero()[0], a[a > 0]) for a in rows.T), len(rows), 1e-5)

    close([accountant(row[None]).sensitivity(6, case["lambda"]) for row in counts], case["sensitivity_by_client"])
    close(accountant(counts).epsilon(6, PRIVACY["schedule"]["z"], case["lambda"]), case["epsilon"])


@pytest.mark.slow
@pytest.mark.parametrize("case", PRIVACY["correlation"]["cases"], ids=lambda case: case["rounds"])
def test_the_best_correlation(plan, case):
    rounds = case["rounds"]
    cohort = {"kind": "uniform", "size": 1, "min_separation": case["separation"]}
    settings = {"rounds": rounds, "data": {"clients": case["separation"]}, "cohort": cohort}
    target = {"privacy": {"clip_norm": 1, "epsilon": 0.1}}
    best = plan(HUNDRED, FEDAVG, settings, target, {"privacy": {"correlation": "auto"}})
    plain = plan(HUNDRED, FEDAVG, settings, target, {"privacy": {"correlation": 0}})
    assert best["correlation"] == case["best_lambda"]
    in_sums = math.sqrt((1 + (rounds - 1) * (1 - best["correlation"]) ** 2 / 2) / ((rounds + 1) / 2))
    assert in_sums * best["noise_multiplier"] / plain["noise_multiplier"] == pytest.approx(case["error_lambda"], 1e-4)


def test_a_known_round(sending, monkeypatch):  # noqa: F811
    case = PRIVACY["round"]
    adaptive = case["adaptive"]
    draws = {0: case["xi"], 1: [adaptive["xi_count"]]}
    monkeypatch.setattr(
        "mpifed.uploads.privacy.private_mean._NoisySum._draw", lambda self, use, *_: np.array(draws[use])
    )
    Path("online.csv").write_text("client,start,end\n0,0,99\n1,0,99\n2,0,99\n")
    settings = {"privacy": {"clip_norm": case["C"], "noise_multiplier": case["z"]}, "algorithm": {"tau_eff": case["T"]}}

    def result(*more):
        online = {"clock": {"availability": "online.csv"}}
        steps = [*map(int, case["A"]), 1]
        return sending([*case["deltas"], [9, 9, 9]], settings, online, *more, steps=steps)

    close(result().x, case["update"])
    close(result({"clock": {"dropout": 0.999999}}).x, case["update_of_empty_round"])
    close(result({"privacy": {"clip_quantile": 0.5}}).x, adaptive["update"])
    close(result({"privacy": {"clip_quantile": 0.5}, "rounds": 2}).rounds.clip_norm[1:], [2, adaptive["next_C"]])


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [0, pytest.param(3, marks=pytest.mark.mpi)])
def test_the_noise_has_its_size_in_every_round_and_never_repeats(ranks):
    """Not noise from each rank, nor after the division, nor over the arrivals, nor none in an empty round."""
    settings = (STILL, NOISE, {"cohort": {"kind": "poisson", "rate": 0.25}})
    models = [0]
    for rounds in range(1, 5):
        cli("run", *words(*settings, {"rounds": rounds}), "--out", "out", ranks=ranks)
        models += datasets("out/checkpoint.h5", "model").values()
    steps = np.diff(np.broadcast_arrays(*models), axis=0)
    trace = mpifed.read_trace("out")
    assert 0 in set(trace.rounds.participants[1:])
    assert trace.rounds.participants[1:].nunique() > 1
    assert steps.std(axis=1) == pytest.approx([2.0 * 0.5 / 1.5] * 4, rel=0.04)
    assert np.abs(np.corrcoef(steps) - np.eye(4)).max() < 0.06
    assert trace.rounds.epsilon[0] == 0
    assert (trace.rounds.epsilon.diff()[1:] > 0).all()
    cli("run", *words(*settings, {"rounds": 4}), "--out", "whole")
    assert_same_bits("out", "whole")


def test_a_larger_cohorts_noise(run, plan):
    case = PRIVACY["larger_cohort"]
    privacy = {key: case[key] for key in ("noise_cohort", "noise_population", "delta")}
    privacy["noise_multiplier"] = case["z"]
    found = plan(HUNDRED, NOISE, {"rounds": case["rounds"], "privacy": privacy})
    assert found["epsilon"] == pytest.approx(case["epsilon_of_larger_run"], abs=1e-3)
    assert "imagined run" in found["epsilon_basis"]
    cohort = {"kind": "weighted", "size": case["M"]}
    (x,) = run(STILL, NOISE, {"rounds": 1, "privacy": privacy, "cohort": cohort}).model.values()
    assert x.std() == pytest.approx(case["z_applied"] * 0.5 / case["M"], rel=0.04)


@pytest.mark.parametrize(
    "settings",
    [
        {"cohort": {"kind": "uniform", "size": 2}},
        {"cohort": {"kind": "weighted", "size": 4}},
        {"cohort": {"kind": "buffered", "concurrency": 5, "buffer": 4}, "clock": {"jitter": 2.0, "dropout": 0.2}},
        {"cohort": {"kind": "poisson", "rate": 0.3, "min_separation": 2}},
        POISSON | {"work": {"kind": "slowest", "seconds": 3}},
        POISSON | {"clock": {"availability": "online.csv"}},
        POISSON | {"privacy": {"correlation": 0.5}},
    ],
    ids=str,
)
def test_without_poisson_sampling_epsilon_follows_who_really_took_part(run, plan, settings):
    Path("online.csv").write_text("client,start,end,period\n" + "".join(f"{n},{n},{n + 40},50\n" for n in range(9)))
    layers = (BLOBS, NINE, NOISE, {"rounds": 12}, settings)
    result = run(*layers)
    found = plan(*layers)
    kind = settings["cohort"]["kind"]
    divisor = {"uniform": 2, "weighted": 4, "buffered": 4}.get(kind)
    counts = np.zeros((12, 9))
    np.add.at(counts, (result.updates["round"] - 1, result.updates.client), result.updates.coefficient)
    counts *= 9 * settings["cohort"]["rate"] if kind == "poisson" else divisor
    y = np.linalg.solve(np.eye(12) - found["correlation"] * np.eye(12, k=-1), counts)
    mus = np.sqrt((y**2).cumsum(0).max(1)) / 2.0
    close(result.rounds.epsilon[1:], [gaussian_epsilon(mu, 1e-5) for mu in mus])
    assert found["epsilon"] == result.rounds.epsilon.iloc[-1]
    assert found["epsilon_basis"] == "from the schedule"


def test_no_sample_count_reaches_the_weights_and_clipping_alone_earns_nothing(run, plan):
    layers = (BLOBS, NOISE, {"privacy": {"noise_multiplier": 0}})
    result = run(*layers)
    assert set(result.updates.coefficient) == {1 / 3}
    assert np.isinf(result.rounds.epsilon).all()
    assert plan(*layers)["epsilon"] is None


def test_the_clip_norm_rises_while_all_are_clipped(run):
    privacy = {"clip_norm": 1e-4, "noise_multiplier": 0, "clip_quantile": 0.5}
    close(run(BLOBS, FEDAVG, {"privacy": privacy}).rounds.clip_norm[1:], 1e-4 * np.exp(0.1 * np.arange(4)))


def test_buffers_stay_as_they_were(run, tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\ndef make(shape, outputs):\n"
        "    return nn.utils.parametrizations.spectral_norm(nn.Linear(shape[0], outputs))"
    )
    model = {"model": {"kind": "python", "factory": "net.py:make"}}
    for privacy, moves in (({}, True), (NOISE, False)):
        first, last = (run(BLOBS, model, privacy, {"rounds": rounds}).model for rounds in (1, 3))
        (key,) = (key for key in first if key.endswith("_u"))
        assert (first[key] != last[key]).any() == moves


def test_a_target_is_kept_when_a_run_is_extended(run):
    target = (BLOBS, FEDAVG, {"privacy": {"clip_norm": 1, "epsilon": 3.0}, "cohort": {"kind": "all"}})
    spent = run(*target, out="out").rounds.epsilon
    assert 2.99 < spent.iloc[-1] <= 3
    assert run(*target, {"rounds": 9}, out="out").rounds.epsilon.equals(spent)


def test_stopping_before_a_budget_is_passed(run, plan):
    layers = (BLOBS, NOISE, {"rounds": 30, "cohort": {"kind": "poisson", "rate": 0.5}})
    whole = run(*layers)
    budget = {"stop": {"epsilon": (whole.rounds.epsilon[7] + whole.rounds.epsilon[8]) / 2}, "run": {"eval_every": 0}}
    assert run(*layers, budget, out="out").rounds.epsilon.dropna().equals(whole.rounds.epsilon[[0, 7]])
    assert plan(*layers, budget)["rounds"] == 7
    too_little = {"stop": {"epsilon": 1e-3}}
    assert plan(*layers, too_little)["rounds"] == 0
    assert len(run(*layers, too_little).updates) == 0
    run(*layers, {"run": {"eval_every": 0}}, out="out")
    assert_same_bits("out", run(*layers, {"run": {"eval_every": 0}}).folder)


def test_without_dp_accounting(run, plan, monkeypatch, caplog):
    monkeypatch.setattr(poisson_accountant, "find_spec", lambda name: None)
    run(BLOBS, NOISE, {"cohort": {"kind": "poisson", "rate": 0.5}})
    assert "Epsilon comes from the schedule. Amplification needs dp-accounting" in caplog.text
    for privacy in ({"epsilon": 2}, {"noise_multiplier": 1, "noise_cohort": 9, "noise_population": 99}):
        with pytest.raises(BadInput, match=r"mpifed\[privacy\]"):
            run(BLOBS, FEDAVG, POISSON, {"privacy": privacy | {"clip_norm": 1}})
    assert plan(BLOBS, NOISE, POISSON)["epsilon_basis"] == "from the schedule"


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"algorithm": {"kind": "fednova"}}, "tau_eff, set it to a number"),
        ({"algorithm": {"kind": "perfedavg", "inner_lr": 0.1, "normalize_by": "steps"}}, "who takes part"),
        ({"algorithm": {"kind": "scaffold"}}, "second vector"),
        (
            {"algorithm": {"kind": "python", "factory": "own.py:Own"}},
            r"Own\.coefficients weighs the updates in its own way.*would ignore",
        ),
        ({"aggregator": {"kind": "median"}}, "sized for a mean"),
        ({"model": {"kind": "python", "factory": own("batch_norm")}}, "running statistics"),
        ({"cohort": {"kind": "power_of_choice", "candidates": 4}}, "has no epsilon"),
        ({"privacy": {"epsilon": 1}}, "Set either"),
        ({"privacy": {"clip_norm": None}}, "needs privacy.clip_norm"),
        ({"privacy": {"clip_quantile": 0.5}}, "needs over 20 clients a round, and there are 3"),
        ({"privacy": {"clip_quantile": 0.5, "correlation": "auto"}}, "independent noise only"),
        ({"privacy": {"correlation": 1}}, "from 0 to below 1"),
        ({"privacy": {"noise_cohort": 5}}, "go together"),
        ({"privacy": {"noise_cohort": 5, "noise_population": 9, "correlation": 0.5}}, "counts on amplification"),
        ({"privacy": {"noise_multiplier": 0}, "stop": {"epsilon": 1}}, "needs noise"),
        (POISSON | {"stop": {"sim_seconds": 9}}, "would show who was drawn"),
        ({"byzantine": {"kind": "alie", "count": 1}}, "would count several times"),
        ({"stop": {"patience": 1}}, "stop.patience chooses a round by the clients' data"),
    ],
)
def test_what_has_no_guarantee_is_refused(run, settings, reason):
    Path("own.py").write_text("import mpifed\nclass Own(mpifed.Algorithm): coefficients = lambda self, it: it.weights")
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, NOISE, settings, out="out")
    assert not Path("out").exists()
