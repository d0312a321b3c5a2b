"""Nothing passes between clients but parameters and buffers."""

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


def plain_test_loss(module):
    data = blobs()
    outputs = module(torch.tensor(data["x_test"]).float())
    return functional.cross_entropy(outputs, torch.tensor(data["y_test"])).item()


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
    module = starting_alike(models.with_a_new_head)((5,), 3)
    module.eval()
    assert plain_test_loss(module) == pytest.approx(result.rounds.test_loss[0], abs=1e-5)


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
    ours = run(*layers, model=factory)
    plain = run(*layers, model=starting_alike(nn.Linear, 5, 3))
    assert_close(ours.model, plain.model, 0)
    assert ours.rounds.test_loss.equals(plain.rounds.test_loss)


def test_no_cache_is_left_from_before_the_starting_weights(run):
    first = run(BLOBS, model=starting_alike(models.Caching, 5, 3))
    second = run(BLOBS, {"model": {"init": str(first.folder)}}, model=starting_alike(models.Caching, 5, 3))
    assert second.rounds.test_loss[0] == first.rounds.test_loss.iloc[-1]


def test_what_a_module_sets_up_once_stays_set_up(run):
    result = run(BLOBS, model=starting_alike(models.StartingFromData, 5, 3))
    module = nn.Linear(5, 3)
    module.load_state_dict(result.state_dict())
    assert plain_test_loss(module) == pytest.approx(result.rounds.test_loss.iloc[-1], abs=1e-5)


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


@pytest.mark.parametrize("holder", ["buffer", "empty buffer", "parameter", "attribute"])
def test_a_private_model_may_take_a_shape_from_its_first_batch_and_no_values(run, holder):
    with pytest.raises(BadInput, match=r"sets .* from the first samples.*without noise"):
        run(BLOBS, ONLY_CLIPPED, model=partial(models.SettingUp, holder=holder, from_data=True))
    run(BLOBS, ONLY_CLIPPED, model=partial(models.SettingUp, holder=holder, from_data=False))


@pytest.mark.parametrize("holder", ["ticks", "Ticking.calls"])
def test_an_iterator_or_a_class_variable_may_count_calls_but_not_act(run, holder):
    with pytest.raises(BadInput, match=f"earlier batches, through .*{holder}"):
        run(BLOBS, model=partial(models.Ticking, holder=holder, acts=True))
    run(BLOBS, model=partial(models.Ticking, holder=holder, acts=False))


def test_a_private_model_keeps_no_sample_in_a_class_variable(run):
    with pytest.raises(BadInput, match=r"sets CentringForAll\.centre .*without noise"):
        run(BLOBS, ONLY_CLIPPED, model=models.CentringForAll)
