"""Nothing passes between clients but parameters and buffers, and no engine leaves out what a module does."""

from functools import partial

import numpy as np
import pytest
import stateful_models as models
import torch
from cases import BLOBS, FLOAT64
from helpers import SUPPORT, assert_close, assert_same_bits, cli, words
from torch import nn
from torch.nn import functional
from users_code import blobs

import mpifed
from mpifed import BadInput

FEDAVG = {"algorithm": {"kind": "fedavg"}}
ONLY_CLIPPED = FEDAVG | {"privacy": {"clip_norm": 1e-12, "noise_multiplier": 0}}


def starting_alike(kind, *args, **options):
    def factory(shape, outputs):
        torch.manual_seed(0)
        return kind(*(args or (shape, outputs)), **options)

    return factory


@pytest.mark.parametrize("send", ["all", "trainable"])
@pytest.mark.parametrize("write", ["data", "rebind", "replace"])
def test_a_frozen_parameter_that_forward_changes_is_a_buffer(run, write, send):
    layers = (BLOBS, {"model": {"send": send}})
    ours = run(*layers, model=partial(models.Centring, write=write))
    theirs = run(*layers, model=partial(models.Centring, holder="buffer"))
    assert_close(ours.model, theirs.model, 0)
    assert ours.updates.bytes_up.equals(theirs.updates.bytes_up) and ours.model["centre"].all()


def of_the_file(name):
    return {"model": {"kind": "python", "factory": f"{SUPPORT / 'stateful_models.py'}:{name}"}}


@pytest.mark.mpi
@pytest.mark.parametrize("name", ["Teaching", "HalfFrozen"])
def test_a_model_is_the_same_on_any_ranks_and_after_resuming(run, name):
    layers = (BLOBS, of_the_file(name))
    cli("run", *words(*layers), "--out", "two", "--stop-after", 2, ranks=2, status=75)
    whole = run(*layers)
    assert_same_bits(run(*layers, out="two").folder, whole.folder)
    assert whole.rounds.test_loss.iloc[-1] < whole.rounds.test_loss[0]


def test_a_train_method_is_obeyed_from_the_first_job_after_resuming(run):
    layers = (BLOBS, of_the_file("HalfFrozen"))
    run(*layers, {"rounds": 1}, out="resumed")
    resumed = run(*layers, out="resumed")
    assert not resumed.model["norm.running_mean"].any()
    assert_close(resumed.model, run(*layers).model, 0)


def test_no_layer_is_evaluated_in_the_mode_that_it_was_built_in(run):
    result = run(BLOBS, {"run": {"engine": "single"}}, model=starting_alike(models.with_a_new_head))
    module, data = starting_alike(models.with_a_new_head)((5,), 3), blobs()
    module.eval()
    loss = functional.cross_entropy(module(torch.tensor(data["x_test"]).float()), torch.tensor(data["y_test"]))
    assert loss.item() == pytest.approx(result.rounds.test_loss[0], abs=1e-5)


def test_a_scripted_model_may_have_a_frozen_layer(run):
    def plain(shape, outputs):
        return nn.Sequential(nn.Linear(5, 4).requires_grad_(False), nn.Linear(4, outputs))

    layers = (BLOBS, {"run": {"engine": "single"}})
    scripted = run(*layers, model=lambda *sizes: torch.jit.script(plain(*sizes)))
    assert_close(scripted.model, run(*layers, model=plain).model, 0)


@pytest.mark.parametrize("options", [{}, {"write": "always"}, {"write": "always", "holder": "buffer"}])
def test_no_sample_enters_a_private_model_by_a_forward_pass(run, options):
    assert not run(BLOBS, ONLY_CLIPPED, model=partial(models.Centring, **options)).model["centre"].any()


def test_no_sample_sets_a_private_models_starting_weights(run):
    factory = starting_alike(models.StartingFromData, 5, 3)
    found = run(BLOBS, ONLY_CLIPPED, model=factory).model["bias"]
    np.testing.assert_allclose(found, factory(5, 3).bias.detach(), atol=1e-9)


def test_a_frozen_parameter_that_changes_only_later_is_refused(run):
    with pytest.raises(BadInput, match=r"frozen parameter centre.*register_buffer"):
        run(BLOBS, model=partial(models.Centring, from_call=3))


@pytest.mark.parametrize(
    "how", ["a counter", "the last batch", "the first batch", "a mean for evaluation", "its own generator", "a global"]
)
def test_results_that_depend_on_earlier_batches_are_refused(run, how):
    holder = {"its own generator": "its generator", "a global": "a global variable"}.get(how, "its memory")
    with pytest.raises(BadInput, match=f"depend on earlier batches, through {holder}.*register_buffer"):
        run(BLOBS, model=partial(models.Carrying, how=how))


@pytest.mark.parametrize("name", ["number", "items", "tensor", "record", "average"])
def test_a_running_value_that_acts_only_later_is_refused(run, name):
    with pytest.raises(BadInput, match=f"earlier batches, through its {name}\\. .*register_buffer"):
        run(BLOBS, model=partial(models.Late, reads=name))


@pytest.mark.parametrize("patience", [0, 50])
def test_a_loss_that_keeps_state_is_not_told_to_register_its_buffer(patience):
    with pytest.raises(
        BadInput, match=r"model\.loss depends on earlier batches, through its calls\. .*even in a buffer"
    ):
        mpifed.run({"rounds": 1, "model": {"loss": models.CountingLoss(patience)}}, data=blobs(), out="out")


@pytest.mark.parametrize("kind", [models.Late, models.Caching, models.Folding])
def test_no_attribute_outlasts_a_job_or_an_evaluation(run, kind):
    factory = starting_alike(kind) if kind is models.Late else starting_alike(kind, 5, 3)
    layers = (BLOBS, FLOAT64, {"run": {"engine": "single"}})
    ours, plain = run(*layers, model=factory), run(*layers, model=starting_alike(nn.Linear, 5, 3))
    assert_close(ours.model, plain.model, 0)
    assert ours.rounds.test_loss.equals(plain.rounds.test_loss)


def test_no_cache_is_left_from_before_the_starting_weights(run):
    first = run(BLOBS, model=starting_alike(models.Caching, 5, 3))
    second = run(BLOBS, {"model": {"init": str(first.folder)}}, model=starting_alike(models.Caching, 5, 3))
    assert second.rounds.test_loss[0] == first.rounds.test_loss.iloc[-1]


def test_what_a_module_sets_up_once_stays_set_up(run):
    result = run(BLOBS, model=starting_alike(models.StartingFromData, 5, 3))
    module, data = nn.Linear(5, 3), blobs()
    module.load_state_dict(result.state_dict())
    loss = functional.cross_entropy(module(torch.tensor(data["x_test"]).float()), torch.tensor(data["y_test"]))
    assert loss.item() == pytest.approx(result.rounds.test_loss.iloc[-1], abs=1e-5)


def test_what_a_module_draws_once_is_the_same_for_all_clients(run):
    def after_a_round(row):
        if row["round"] == 1:
            models.SEEN.clear()

    run(BLOBS, model=starting_alike(models.DrawingOnce, 5, 3), on_round=after_a_round)
    assert len(set(models.SEEN)) == 1


def test_a_frozen_batch_norm_may_be_private(run):
    private = FEDAVG | {"privacy": {"clip_norm": 0.1, "noise_multiplier": 1.0}}
    found = run(BLOBS, private, model=models.FrozenNorm).model
    assert found["1.running_mean"].tolist() == [0] * 4 and found["1.running_var"].tolist() == [1] * 4


def test_a_train_method_may_return_nothing(run):
    class Quiet(nn.Linear):
        def train(self, mode=True):
            super().train(mode)

    assert run(BLOBS, model=lambda *_: Quiet(5, 3)).launches[0]["engine"] == "compiled"


BRANCHES = {
    "from four samples": lambda net, x: net.training and len(x) >= 4,
    "on a client's last batch": lambda net, x: net.training and x.shape[0] == 6,
    "on a full batch": lambda net, x: x.size(0) == 8,
    "on the test set's size": lambda net, x: not net.training and len(x) == 20,
    "without gradients": lambda net, x: not torch.is_grad_enabled(),
    "with gradients in evaluation": lambda net, x: torch.is_grad_enabled() and not net.training,
}
EIGHT = {"rounds": 1, "local": {"batch_size": 8}, "cohort": {"kind": "all"}}


@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch_on_the_batch_or_on_gradients_is_not_compiled_away(run, name):
    factory = starting_alike(models.Branching, BRANCHES[name])
    assert run(BLOBS, EIGHT, model=factory).launches[0]["engine"] == "single"
    for engine in ("compiled", "stacked"):
        with pytest.raises(BadInput, match=r"its layers depend on .* Set run\.engine = auto"):
            run(BLOBS, EIGHT, {"run": {"engine": engine}}, model=factory)


def test_only_batches_that_occur_count(run):
    factory = starting_alike(models.Branching, lambda net, x: net.training and len(x) == 12)
    assert run(BLOBS, EIGHT, model=factory).launches[0]["engine"] == "compiled"
    scaled = {"work": {"kind": "scaled_batch", "seconds": 3}, "clock": {"step_seconds": [1, 1, 1, 0.66, 1]}}
    assert run(BLOBS, EIGHT, scaled, model=factory).launches[0]["engine"] == "single"


def run_on_sorted_targets(loss):
    """The first samples have one target."""
    data = {"x": np.random.default_rng(0).normal(size=(20, 2)), "y": np.arange(20) // 10 * 1.0, "client": [0] * 20}
    return mpifed.run({"rounds": 1, "model": {"loss": loss, "task": "regression"}}, data=data, out="out")


BROADCASTING = [
    lambda outputs, targets: (outputs[:, 0] - targets).square().mean(),
    lambda outputs, targets: (outputs[:, 0] - targets).square().mean().sqrt(),
    lambda outputs, targets: (outputs.T - targets).square().mean().sqrt(),
    lambda outputs, targets: functional.l1_loss(outputs, targets) + functional.mse_loss(outputs, targets.flatten()),
    lambda outputs, targets: ((1 + targets) * (outputs - targets).square().sum(1)).mean(),
]


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        (lambda outputs, targets: (outputs - targets).square().sum(), "sums over the batch"),
        *((loss, "every sample's target") for loss in BROADCASTING),
    ],
)
def test_a_loss_that_sums_or_broadcasts_is_refused(loss, reason):
    with pytest.raises(BadInput, match=reason):
        run_on_sorted_targets(loss)


def ranking(outputs, targets):
    return functional.softplus((outputs.T - outputs) * (targets - targets.T).sign()).mean()


def contrastive(outputs, targets):
    distances = (outputs[:, None] - targets[None]).square().sum(2)
    return functional.cross_entropy(-distances, torch.arange(len(outputs)))


def energy_distance(outputs, targets):
    return 2 * (outputs - targets.T).abs().mean() - (outputs - outputs.T).abs().mean()


@pytest.mark.parametrize(
    "loss",
    [
        lambda outputs, targets: (outputs - targets).square().mean().sqrt(),
        lambda outputs, targets: ((1 + targets) * (outputs - targets).square()).sum() / (1 + targets).sum(),
        lambda outputs, targets: 1 - 2 * (outputs.sigmoid() * targets).sum() / (outputs.sigmoid() + targets).sum(),
        lambda outputs, targets: (outputs.mean() - targets.mean()).square(),
        lambda outputs, targets: outputs.square().mean(),
        ranking,
        contrastive,
        energy_distance,
    ],
)
def test_a_loss_need_not_be_a_plain_mean(loss):
    assert run_on_sorted_targets(loss).status == "finished"
