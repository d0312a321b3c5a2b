"""Every algorithm against a plain loop, and the laws that hold within one process."""

import numpy as np
import pytest
import torch
from cases import ALGORITHMS, BLOBS, EVERY_CASE, FLOAT64, OWN_ALGORITHM, SINGLE_ONLY, WITH_NORMS
from helpers import assert_close, assert_same_bits, own
from reference import Reference
from torch import nn
from users_code import blobs

from mpifed import BadInput

EVERY = ALGORITHMS | OWN_ALGORITHM


def replayed(run, *layers):
    """Return a run, and the plain loop after it has followed the same schedule."""
    torch.manual_seed(1)
    module = nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 3))
    torch.save(module.state_dict(), "start.pt")
    result = run(BLOBS, FLOAT64, {"model": {"init": "start.pt"}}, *layers)
    return result, Reference(result.config, blobs(), module).replay(result.updates)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_matches_a_plain_loop(run, name):
    result, reference = replayed(run, ALGORITHMS[name])
    assert_close(result.model, reference.state_dict())


@pytest.mark.parametrize("name", ["pfedme", "perfedavg", "ditto", "local"])
def test_personal_models_match_a_plain_loop(run, name):
    steps = [3, 1, 2, 6, 4]
    data = blobs()
    result, reference = replayed(run, ALGORITHMS[name], {"work": {"kind": "steps", "steps": steps}})
    outputs = [
        reference.outputs(
            reference.personal_model(client, steps[client]), data["x_test"][data["client_test"] == client]
        )
        for client in range(5)
    ]
    outputs = torch.cat(outputs).detach()
    labels = torch.tensor(data["y_test"])
    correct = (outputs.argmax(1) == labels).double()
    last = result.rounds.iloc[-1]
    assert last.personal_loss == pytest.approx(float(nn.functional.cross_entropy(outputs, labels)), abs=1e-8)
    assert last.personal_accuracy == pytest.approx(float(correct.mean()))
    assert result.clients.personal_accuracy.tolist() == correct.view(5, 4).mean(1).tolist()


def test_global_measures_match_autograd(run):
    data = blobs()
    result, reference = replayed(run, {"run": {"gradient_norm": True}, "local": {"weight_decay": 0.1}})
    outputs = reference.outputs(reference.x, data["x_test"]).detach()
    labels = torch.tensor(data["y_test"])
    last = result.rounds.iloc[-1]
    assert last.test_loss == pytest.approx(float(nn.functional.cross_entropy(outputs, labels)), abs=1e-8)
    assert result.clients.test_accuracy.tolist() == (outputs.argmax(1) == labels).view(5, 4).double().mean(1).tolist()
    assert last.gradient_norm == pytest.approx(float(reference.gradient(reference.x, slice(None)).norm()), abs=1e-8)


@pytest.mark.parametrize("name", [name for name in EVERY_CASE if name not in SINGLE_ONLY])
def test_the_engines_agree(run, name):
    engines = ["single", "compiled"] if name in WITH_NORMS else ["single", "stacked", "compiled"]
    runs = [run(BLOBS, EVERY_CASE[name], FLOAT64, {"run": {"engine": one}}) for one in engines]
    single, *others = runs
    assert [one.launches[0]["engine"] for one in runs] == engines
    for other in others:
        assert_close(other.model, single.model, 1e-10)
        for table in ("rounds", "updates"):
            assert_close(dict(getattr(other, table)), dict(getattr(single, table)), 1e-10, unmeasured=True)


@pytest.mark.parametrize("name", EVERY)
def test_evaluation_and_test_labels_change_no_model(run, name):
    usual = run(BLOBS, EVERY[name])
    other = run(BLOBS, EVERY[name], {"run": {"eval_every": 0}, "data": {"args": {"test_shift": 1}}})
    assert_close(usual.model, other.model, 0)
    assert usual.updates.equals(other.updates)
    assert usual.rounds.test_loss.iloc[-1] != other.rounds.test_loss.iloc[-1]


def test_buffered_with_everyone_and_equal_times_is_synchronous(run):
    equal = {"work": {"kind": "steps", "steps": 3}, "server": {"momentum": 0.5}}
    synchronous = run(BLOBS, equal, {"cohort": {"kind": "all"}})
    buffered = run(BLOBS, equal, {"cohort": {"kind": "buffered", "concurrency": 5, "buffer": 5}})
    in_flight = ["rounds/bytes_in_flight", "rounds/joules_in_flight"]
    assert_same_bits(synchronous.folder, buffered.folder, only_in_other=in_flight)
    assert (buffered.rounds.bytes_in_flight[1:] == 0).all()


def test_weighted_cohort_is_unbiased(run):
    settings = {"rounds": 500, "data": {"kind": "quadratic", "optima": [[0.0], [1.0], [2.0]], "weights": [1, 2, 7]}}
    updates = run(settings, {"cohort": {"kind": "weighted", "size": 4}, "run": {"eval_every": 0}}).updates
    assert set(updates.weight) == {0.25, 0.5, 0.75, 1}
    np.testing.assert_allclose(updates.groupby("client").weight.sum() / 500, [0.1, 0.2, 0.7], atol=0.03)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"algorithm": {"kind": "fedprox"}}, "FedProx with local.mu = 0"),
        ({"algorithm": {"kind": "fedavg"}, "local": {"mu": 0.1}}, "is FedProx"),
        ({"local": {"kind": "adamw"}}, "needs the solver's normalizer, and local.kind = adamw.*has no normalizer"),
        ({"local": {"mu": 60.0}, "work": {"kind": "steps", "steps": 2}}, "normalizer is -1"),
        ({"algorithm": {"kind": "local"}, "partition": {"kind": "iid", "clients": 4}}, "partition.test_fraction"),
        ({"algorithm": {"kind": "local"}, "server": {"lr": 2.0}}, "no server step"),
        ({"algorithm": {"kind": "python", "factory": own("blobs")}}, "Return an mpifed.Algorithm"),
        *(
            (
                ALGORITHMS["fedbuff_normalized"] | {"server": {}} | {"algorithm": EVERY[name]["algorithm"]},
                "assumes synchronous rounds, and cohort.kind = buffered is asynchronous",
            )
            for name in ("scaffold", "feddyn", "variance_reduced", "ditto", "local", "own")
        ),
    ],
)
def test_meaningless_combinations_are_refused(run, tmp_path, settings, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, settings)
    assert not list(tmp_path.iterdir())
