"""Quadratics and normalizers, whose answers are known exactly."""

import numpy as np
import pytest
from helpers import cli, datasets, write_sweep

import mpifed

QUADRATIC = {
    "data": {"kind": "quadratic", "optima": [[0.0], [1.0]]},
    "work": {"kind": "steps", "steps": [1, 10]},
    "local": {"lr": 0.05},
    "run": {"dtype": "float64", "eval_every": 0, "device": "cpu"},
}
# By rate, rule and mu, to the six places of the table in docs/methods.md.
LIMITS = {
    (0.05, "fedavg", 0): 0.889200,
    (0.05, "fednova", 0): 0.445223,
    (0.05, "fedprox", 1): 0.866901,
    (0.05, "fednova", 1): 0.447998,
    (0.01, "fedavg", 0): 0.905319,
    (0.01, "fednova", 0): 0.488799,
    (0.01, "fedprox", 1): 0.901442,
    (0.01, "fednova", 1): 0.488897,
}


def limit(lr, kind, mu):
    steps = np.array([1, 10])
    pull = (1 - (1 - lr * (1 + mu)) ** steps) / (1 + mu)
    if kind == "fednova":
        pull /= (1 - (1 - lr * mu) ** steps) / (lr * mu) if mu else steps
    return pull[1] / pull.sum()


@pytest.mark.mpi
def test_quadratics_converge_to_their_closed_forms():
    cases = {
        f"case{number}": {"rounds": int(5 / lr), "local": {"lr": lr, "mu": mu}, "algorithm": {"kind": kind}}
        for number, (lr, kind, mu) in enumerate(LIMITS)
    }
    cli("sweep", write_sweep("all.toml", QUADRATIC, cases), ranks=2)
    for name, (key, tabulated) in zip(cases, LIMITS.items(), strict=True):
        assert limit(*key) == pytest.approx(tabulated, abs=5e-7)
        assert datasets(f"runs/all/{name}/checkpoint.h5", "model")["x"][0] == pytest.approx(limit(*key), abs=1e-8)
        assert mpifed.read_trace(f"runs/all/{name}").rounds.distance.iloc[-1] == pytest.approx(abs(limit(*key) - 0.5))


@pytest.mark.parametrize(
    "algorithm", [{"kind": "scaffold"}, {"kind": "feddyn", "alpha": 1.0}, {"variance_reduction": True}]
)
def test_corrected_rules_reach_the_true_optimum(run, algorithm):
    result = run(QUADRATIC, {"rounds": 400, "algorithm": algorithm, "data": {"weights": [1, 3]}})
    assert result.model["x"][0] == pytest.approx(0.75, abs=1e-8)


@pytest.mark.parametrize(
    ("solver", "expected", "tolerance"),
    [
        ({}, 10, 0),
        ({"mu": 0.1}, (1 - 0.995**10) / 0.005, 1e-10),
        ({"momentum": 0.9}, (10 - 0.9 * (1 - 0.9**10) / 0.1) / 0.1, 1e-10),
        ({"within_round_decay": 0.8}, (1 - 0.8**10) / 0.2, 1e-10),
        ({"momentum": 0.9, "nesterov": True}, 47.24, 5e-3),
        ({"momentum": 0.9, "mu": 0.005}, 41.29, 5e-3),
        ({"weight_decay": 0.5, "clip_norm": 0.01}, 10, 0),
    ],
)
def test_normalizers(run, solver, expected, tolerance):
    updates = run(QUADRATIC, {"rounds": 1, "local": solver}).updates
    assert updates.normalizer[1] == pytest.approx(expected, abs=tolerance)


def test_a_rounds_measures_by_hand(run):
    columns = ["tau_eff", "chi2", "slowdown", "step_scale", "train_loss"]
    averaged, normalized = (
        run(QUADRATIC, {"rounds": 1, "algorithm": {"kind": kind}}) for kind in ("fedavg", "fednova")
    )
    loss = np.mean(0.95 ** (2 * np.arange(10)) / 2) / 2
    chi2 = (0.5 - 1 / 11) ** 2 * 11 + (0.5 - 10 / 11) ** 2 * 11 / 10
    assert averaged.rounds.loc[1, columns].tolist() == pytest.approx([5.5, chi2, 1, 1, loss])
    assert normalized.rounds.loc[1, columns].tolist() == pytest.approx([5.5, 0, 1, 2.75 + 0.275, loss])
    assert normalized.updates.update_norm.tolist() == pytest.approx([0, 1 - 0.95**10])


def test_divergence_names_the_round_and_client_and_keeps_the_trace(run, caplog):
    result = run(QUADRATIC, {"local": {"lr": 4.0}, "algorithm": {"kind": "fedavg"}}, status="diverged")
    assert result.status == "diverged"
    assert f"In round {len(result.rounds)}, the update of client 1" in caplog.text
    assert len(result.rounds) > 2 and np.isfinite(result.model["x"]).all()
