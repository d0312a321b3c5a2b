"""DiLoCo, FedExP, FedSAM and kept solvers against `torch.optim`, on every engine."""

import pytest
import torch
from cases import BLOBS, FLOAT64
from helpers import assert_close, assert_same_bits, checkpointed, layered, own
from reference_solvers import SolverReference
from solver_cases import SOLVERS
from torch import nn
from users_code import blobs

import mpifed
from mpifed import BadInput

KEPT = {"local": {"momentum": 0.9, "keep_state": True}}
FEDAVG = {"algorithm": {"kind": "fedavg"}}
FEDEXP = {"server": {"kind": "fedexp"}}


@pytest.mark.parametrize("name", SOLVERS)
def test_every_engine_matches_a_plain_loop(run, name):
    torch.manual_seed(1)
    module = nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 3))
    torch.save(module.state_dict(), "start.pt")
    layers = (BLOBS, FLOAT64, {"model": {"init": "start.pt"}}, SOLVERS[name])
    results = [run(*layers, {"run": {"engine": engine}}) for engine in ("compiled", "stacked", "single")]
    reference = SolverReference(results[0].config, blobs(), module).replay(results[0].updates)
    for result in results:
        assert_close(result.model, reference.state_dict())
    assert max(reference.server_rates, default=2) > 1


def test_a_kept_solver_and_a_delayed_step_go_on_when_the_run_is_extended(run):
    layers = (BLOBS, SOLVERS["asynchronous_diloco"])
    run(*layers, {"rounds": 5}, out="extended")
    assert_same_bits(run(*layers).folder, run(*layers, out="extended").folder)


def test_fedexp_has_the_papers_rate(run):
    """The updates (1, 0) and (-1, 0.2) have the mean (0, 0.1)."""
    settings = {
        "rounds": 1,
        "data": {"kind": "quadratic", "optima": [[1.0, 0.0], [-1.0, 0.2]]},
        "local": {"lr": 1.0},
        "work": {"kind": "steps", "steps": 1},
    }
    (model,) = run(settings, FEDAVG, FEDEXP, FLOAT64).model.values()
    assert model.ravel() == pytest.approx([0, 4.25])


def test_sam_is_charged_twice_and_changes_buffers_and_losses_once(run):
    """In one step, the first pass is all that plain SGD does."""
    layers = (BLOBS, {"rounds": 1, "work": {"kind": "steps", "steps": 1}})
    model = {"model": {"kind": "python", "factory": own("batch_norm")}}
    plain = run(*layers, model)
    sam = run(*layers, model, {"local": {"sam_radius": 0.5}})
    assert sam.updates.compute_seconds.equals(2 * plain.updates.compute_seconds)
    assert sam.updates.loss.equals(plain.updates.loss)
    for name in ("1.running_mean", "1.running_var", "1.num_batches_tracked"):
        assert (sam.model[name] == plain.model[name]).all()
    assert (sam.model["0.weight"] != plain.model["0.weight"]).any()


@pytest.mark.parametrize("engine", ["compiled", "stacked", "single"])
def test_both_passes_of_sam_have_one_dropout_mask(run, engine):
    layers = (BLOBS, FLOAT64, {"model": {"kind": "python", "factory": own("dropout")}, "run": {"engine": engine}})
    assert_close(run(*layers, {"local": {"sam_radius": 1e-12}}).model, run(*layers).model)


def test_fine_tuning_starts_a_solver_of_its_own(run):
    """After one round both runs have the same global model, and only one has kept its momentum."""
    layers = (BLOBS, {"rounds": 1, "algorithm": {"kind": "fedavg", "finetune_steps": 3}}, FLOAT64, KEPT)
    kept = run(*layers)
    fresh = run(*layers, {"local": {"keep_state": False}})
    assert any("local.velocity" in path for path in checkpointed(kept.folder))
    assert kept.rounds.personal_loss.tolist() == pytest.approx(fresh.rounds.personal_loss.tolist(), abs=1e-12)


class Twice(mpifed.Algorithm):
    def train(self, block):
        return mpifed.Update(block.descend(block.descend()) - block.start)


def test_a_second_descent_cannot_keep_its_state(run):
    with pytest.raises(BadInput, match="runs the solver more than once"):
        run(BLOBS, KEPT, FEDAVG, algorithm=Twice())


@pytest.mark.parametrize(
    ("layers", "reason"),
    [
        ((KEPT,), 'normalize_by = "steps"'),
        ((KEPT, {"algorithm": {"kind": "scaffold"}}), "needs a solver that sums gradients"),
        ((KEPT, {"algorithm": {"kind": "ditto", "lam": 0.1}}), "runs the solver more than once"),
        ((FEDEXP, {"algorithm": {"kind": "fedstale"}}), "changes the mean update"),
        ((FEDAVG, {"local": {"keep_state": True}}), "nothing to keep"),
        (({"local": {"kind": "adamw", "betas": [0.9]}},), "local.betas"),
        ((FEDAVG, FEDEXP, {"privacy": {"clip_norm": 1.0, "noise_multiplier": 0}}), "neither clipped nor noised"),
        ((FEDEXP, {"aggregator": {"kind": "median"}}), "One attacker"),
        ((FEDEXP, {"algorithm": {"kind": "feddyn", "alpha": 0.1}}), "changes the mean update"),
    ],
)
def test_refusals(layers, reason):
    with pytest.raises(BadInput, match=reason):
        layered(BLOBS, *layers)
