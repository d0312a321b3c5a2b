"""Several labels, tokens and masks, and inputs in several parts: against torch's own losses and a plain loop."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
import users_code
from cases import BLOBS, FLOAT64, TASKS
from helpers import MPIFED, assert_close, call, own, words
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

import mpifed
from mpifed import BadInput
from mpifed.cli.main import main

ONE_FULL_STEP = {
    "rounds": 1,
    "algorithm": {"kind": "fedavg"},
    "cohort": {"kind": "all"},
    "local": {"batch_size": 99},
    "work": {"epochs": 1},
    "run": {"eval_batch_size": 3},
}


def tensors(values, filler=0):
    if isinstance(values, list):
        return pad_sequence([torch.tensor(row) for row in values], batch_first=True, padding_value=filler)
    return torch.tensor(values)


def by_token(outputs, y):
    return functional.cross_entropy(outputs.transpose(1, 2), y), (outputs.argmax(2) == y)[y >= 0]


def by_pixel(outputs, y):
    return functional.cross_entropy(outputs, y), (outputs.argmax(1) == y)[y >= 0]


def by_label(outputs, y):
    return functional.binary_cross_entropy_with_logits(outputs, y.double()), (outputs > 0) == y


def by_class(outputs, y):
    return functional.cross_entropy(outputs, y), outputs.argmax(1) == y


PLAIN = {
    "multilabel": (users_code.flags, lambda: nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 4)), by_label),
    "tokens": (users_code.sentences, lambda: users_code.NextToken((9,), 11), by_token),
    "segmentation": (users_code.masks, lambda: users_code.by_pixel((2, 4, 3), 3), by_pixel),
    "shaped_regression": (
        users_code.noisy_copies,
        lambda: users_code.by_pixel((2, 4, 3), 2),
        lambda outputs, y: (functional.mse_loss(outputs, y), torch.tensor(math.nan)),
    ),
    "named_inputs": (users_code.named_inputs, lambda: users_code.TwoInputs({"amounts": (5,)}, 3), by_class),
}


@pytest.mark.parametrize("name", PLAIN)
def test_a_task_matches_a_plain_step_and_torchs_scores(run, name):
    make_data, make_module, score = PLAIN[name]
    data = make_data()
    module = make_module().double()
    start = {key: value.clone() for key, value in module.state_dict().items()}
    torch.save(start, "start.pt")
    result = run(BLOBS, TASKS[name], FLOAT64, ONE_FULL_STEP, {"model": {"init": "start.pt"}})

    def scored(suffix, client=None):
        x = data[f"x{suffix}"]
        rows = slice(None) if client is None else data[f"client{suffix}"] == client
        if isinstance(x, dict):
            found = module(**{key: tensors(values)[rows] for key, values in x.items()})
        else:
            found = module(tensors(x)[rows])
        return score(getattr(found, "logits", found), tensors(data[f"y{suffix}"], -100)[rows])

    for client, count in enumerate(np.bincount(data["client"])):
        (scored("", client)[0] * count / len(data["client"])).backward()
    torch.optim.SGD(module.parameters(), 0.05).step()
    assert_close(result.model, {key: value.numpy() for key, value in module.state_dict().items()})
    assert all((result.model[key] != value.numpy()).any() for key, value in start.items())

    with torch.no_grad():
        loss, correct = scored("_test")
        by_client = [float(scored("_test", client)[1].double().mean()) for client in range(5)]
    assert math.exp(result.rounds.test_loss[1]) == pytest.approx(math.exp(loss), abs=1e-9)
    np.testing.assert_allclose(
        [result.rounds.test_accuracy[1], *result.clients.test_accuracy], [correct.double().mean(), *by_client]
    )


def test_a_loss_of_ones_own_gives_the_true_perplexity(run):
    usual = run(BLOBS, TASKS["tokens"], FLOAT64)
    own_loss = run(BLOBS, TASKS["tokens"], FLOAT64, {"model": {"loss": own("by_token")}})
    assert_close(dict(usual.rounds, test_cross_entropy=usual.rounds.test_loss), dict(own_loss.rounds), unmeasured=True)


def test_a_report_shows_perplexity(run, capsys):
    loss = run(BLOBS, TASKS["tokens"], out="runs/one").rounds.test_loss.iloc[-1]
    assert main(["report", "runs", "--figures", "figures"]) == 0 and Path("figures/perplexity.png").exists()
    assert f"{math.exp(loss):.4g}" in capsys.readouterr().out


def test_metrics_as_sums_equal_those_on_the_whole_set_and_cover_every_set(run):
    metrics = {"whole": own("share_right"), "summed": own("count_right")}
    more = {"model": {"metrics": metrics}, "partition": {"validation_fraction": 0.2}, "run": {"eval_batch_size": 3}}
    rounds = run(BLOBS, TASKS["tokens"], more, {"algorithm": {"finetune_steps": 2}}).rounds
    for prefix in ("", "validation_", "personal_", "personal_validation_"):
        accuracy = rounds[f"{prefix or 'test_'}accuracy"]
        for name in metrics:
            np.testing.assert_allclose(rounds[f"{prefix}metric_{name}"], accuracy, 1e-6)


@pytest.mark.slow
def test_evaluation_takes_the_same_memory_for_ten_times_the_samples():
    def peak(count):
        settings = {
            "rounds": 1,
            "data": {"factory": own("gpt2_sized"), "args": {"count": count}},
            "cohort": {"size": 1},
        }
        metrics = {"model": {"metrics": {"right": own("count_right")}}, "partition": {"kind": "iid", "clients": 1}}
        call([*MPIFED, "run", *words(BLOBS, TASKS["tokens"], settings, metrics), "--out", count])
        return mpifed.read_trace(str(count)).timings.peak_rss_bytes.max()

    assert peak(300) < 1.1 * peak(30)


@pytest.mark.parametrize("form", ["arrays", "pairs", "mappings"])
def test_several_inputs_come_in_the_form_that_they_were_given(run, form):
    data = users_code.named_inputs()
    seen = []
    rows = list(zip(*data["x"].values(), strict=True))
    made = {
        "arrays": {"x": tuple(data["x"].values()), "y": data["y"]},
        "pairs": {"train": list(zip(rows, data["y"], strict=True))},
        "mappings": {
            "train": [{"ids": a, "amounts": b, "label": y} for (a, b), y in zip(rows, data["y"], strict=True)]
        },
    }[form]

    def model(shape, outputs):
        seen.append(shape)
        return users_code.TwoInputs({"amounts": (5,)}, outputs)

    settings = {"rounds": 2, "partition": {"kind": "iid", "clients": 3}}
    expected = run(settings, data=lambda: {"x": data["x"], "y": data["y"]}, model=model)
    assert_close(run(settings, data=lambda: made, model=model).model, expected.model, 0)
    assert seen[-1] == ({"ids": (4,), "amounts": (5,)} if form == "mappings" else ((4,), (5,)))
    assert run(settings, data=lambda: made).model["weight"].shape == (3, 9), "a built-in model takes them side by side"


def test_fixed_classes_keep_their_numbers(run):
    x = np.eye(4)
    y = np.array([0, 2, 5, 9])
    one = {"rounds": 1, "partition": {"clients": 1}, "data": {"kind": "python", "factory": "given:below"}}
    counted = run(one, {"data": {"classes": 10}}, data=lambda: {"x": x, "y": y}, model=lambda *_: nn.Linear(4, 10))
    assert counted.clients.label_counts[0].nonzero()[0].tolist() == y.tolist()
    listed = run(
        one, {"data": {"classes": ["no", "maybe", "yes"]}}, data=lambda: {"x": x, "y": ["Yes", "no", "no", "no"]}
    )
    assert listed.clients.label_counts[0].tolist() == [3, 0, 1]
    with pytest.raises(BadInput, match=r"sample 3: the label '9' is not among data\.classes"):
        run(one, {"data": {"classes": 9}}, data=lambda: {"x": x, "y": y})


def test_validation_samples_of_the_datas_own(run):
    data = users_code.blobs()
    data |= {f"{name}_validation": data[f"{name}_test"] for name in ("x", "y", "client")}
    rounds = run(BLOBS, data=lambda: data).rounds
    assert rounds.validation_loss.equals(rounds.test_loss)


@pytest.mark.parametrize("name", ["multilabel", "segmentation"])
def test_a_skewed_partition_keeps_every_sample(run, name):
    result = run(BLOBS, TASKS[name], {"partition": {"kind": "dirichlet", "alpha": 0.5, "clients": 3}})
    assert result.clients.samples.sum() == 55


def test_the_same_values_in_another_shape_are_other_data(run):
    values = np.arange(48.0) / 48
    shapes = []
    for shape in ((4, 2, 6), (4, 3, 4)):
        run(
            {"rounds": 1, "partition": {"clients": 1}},
            data=lambda shape=shape: {"x": values.reshape(shape), "y": [0, 1, 0, 1]},
            model=lambda given, outputs: shapes.append(given) or nn.Sequential(nn.Flatten(), nn.Linear(12, outputs)),
        )
    assert shapes == [(2, 6), (3, 4)]


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("tokens", {"model": {"kind": "linear"}}, r"11 classes at each of 9 positions. Make it return \(3, 9, 11\)"),
        ("segmentation", {"model": {"kind": "linear"}}, r"Make it return \(3, 3, 4, 3\)"),
        ("segmentation", {"data": {"classes": 2}}, "the label 2 is no class. Use 0 to 1"),
        ("segmentation", {"model": {"task": "tokens"}}, r"needs \[samples, positions\]"),
        ("segmentation", {"data": {"augment": True}}, "away from their targets"),
        ("tokens", {"model": {"task": "classification"}}, "labels differ in length"),
        ("tokens", {"model": {"args": {"vocabulary": 5}}}, "from 0 to 10, and one may be beyond its vocabulary"),
        ("multilabel", {"data": {"factory": own("blobs")}}, "the label 2 is neither 0 nor 1"),
        ("multilabel", {"model": {"loss": "mse"}}, "is for regression"),
        ("multilabel", {"model": {"task": "classification"}}, 'set model.task = "multilabel"'),
        ("named_inputs", {"data": {"normalize": "feature"}}, "one input of numbers"),
    ],
)
def test_what_does_not_suit_the_task_is_refused(run, name, settings, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, TASKS[name], settings, out="out")
    assert not Path("out").exists()


def test_text_keeps_its_vocabulary_for_export(run):
    Path("text.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in ("abba", "cab", "b")))
    data = {"kind": "jsonl", "path": "text.jsonl", "text": "text", "tokenizer": "characters"}
    result = run({"rounds": 1, "data": data, "partition": {"clients": 1}, "model": {"kind": "lstm", "task": "tokens"}})
    assert main(["export", str(result.folder), "--model", "model.pt"]) == 0
    assert json.loads(Path("model.inputs.json").read_text())["vocabulary"] == ["<padding>", "<unknown>", "a", "b", "c"]
