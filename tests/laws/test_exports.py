"""The law of exports: loaded by plain torch or peft in another process, they give the run's own scores.

Every model kind and task of the schema goes through it. A new one fails until it has samples here, and a plain form
in plain_scoring.py.
"""

import json
import sys
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import stateful_models
import tiny_transformers
import torch
from helpers import SUPPORT, call, require, run_in

import mpifed
from mpifed.cli.main import main
from mpifed.experiment.model import ModelSettings
from mpifed.experiment.registry import PARTS

KINDS = list(PARTS["model"])
TASKS = get_args(get_args(ModelSettings.model_fields["task"].annotation)[0])
WHOLE_SAMPLES = ("classification", "regression", "multilabel")
CLIENTS = 2


def targets_for(x, task, random):
    match task:
        case "classification":
            return np.arange(len(x)) % 3
        case "regression":
            return random.normal(size=(len(x), 2))
        case "multilabel":
            return random.integers(2, size=(len(x), 4))
        case "tokens":
            return np.roll(x, -1, axis=1)
        case "tags":
            return x % 3
        case "segmentation":
            return random.integers(3, size=(len(x), *x.shape[2:]))


def samples(inputs, task):
    """Six samples of each client for training, for validation and for the test."""
    random, data = np.random.default_rng(0), {}
    for suffix in ("", "_validation", "_test"):
        count = 6 * CLIENTS
        if inputs == "tokens":
            x = random.integers(1, 11, size=(count, 6))
            x[:, -1] = 11  # BART classifies at its EOS
        else:
            x = 2 + 3 * random.normal(size=(count, *inputs))
        data |= {f"x{suffix}": x, f"y{suffix}": targets_for(x, task, random), f"client{suffix}": np.arange(count) // 6}
    return data


@dataclass
class Case:
    model: dict
    inputs: object
    """A sample's shape, or "tokens"."""
    targets: str = "classification"
    export: str = "last"
    settings: dict = field(default_factory=dict)
    head: str = ""

    @property
    def task(self):
        return "tokens" if self.targets == "tags" else self.targets


class KeepingDitto(mpifed.Algorithm):
    client_state, personal, gradients_per_step = ("mine",), True, 2

    def train(self, block):
        delta = block.descend() - block.start
        with block.own_buffers():
            mine = block.descend(block.state("mine", default=block.start), pull=0.1)
        return mpifed.Update(delta, state={"mine": mine})

    def personalize(self, block):
        return block.state("mine", default=block.start)


class Mixing(KeepingDitto):
    def personalize(self, block):
        return (super().personalize(block) + block.start) / 2


def users(task, **args):
    return {"kind": "python", "factory": f"{SUPPORT / 'plain_scoring.py'}:ByPosition", "args": {"task": task, **args}}


def of_this_file(name):
    return {"algorithm": {"kind": "python", "factory": f"{__file__}:{name}"}}


def pretrained(name, head, targets="classification", lora=None, export="last", **settings):
    model = {"kind": "huggingface", "name": name, **({"lora": {"rank": 2, **lora}} if lora else {})}
    inputs = (3, 8, 8) if head == "ImageClassification" else "tokens"
    return Case(model, inputs, targets, export, settings, head)


NETWORKS = {
    "linear": ({}, (5,), WHOLE_SAMPLES),
    "mlp": ({}, (5,), WHOLE_SAMPLES),
    "lenet": ({}, (1, 16, 16), WHOLE_SAMPLES),
    "cnn": ({}, (1, 16, 16), ["classification"]),
    "vgg11": ({}, (1, 17, 17), ["classification"]),
    "torchvision": ({"name": "shufflenet_v2_x0_5"}, (3, 8, 8), ["classification"]),
    "lstm": ({"hidden": [4]}, "tokens", [*WHOLE_SAMPLES, "tokens"]),
}
OWN = users("classification")
QUERY, Q_PROJ = {"targets": ["query"]}, {"targets": ["q_proj"]}
DITTO = {"kind": "ditto", "lam": 0.1}
TEXTS = "SequenceClassification"
BEST = {"rounds": 6, "local": {"lr": 0.1}, "run": {"keep_best": True}}
CASES = {
    **{
        f"{kind} {task}": Case({"kind": kind, **settings}, inputs, task)
        for kind, (settings, inputs, tasks) in NETWORKS.items()
        for task in tasks
    },
    **{f"python {task}": Case(users(task), "tokens" if task == "tokens" else (2, 3, 4), task) for task in TASKS},
    "standardized": Case({"kind": "mlp"}, (5,), settings={"data": {"normalize": "feature"}}),
    "best": Case(users("regression"), (5,), "regression", "best", BEST),
    "a small drawn base": Case(OWN | {"send": "trainable"}, (5,)),
    "a large drawn base": Case(users("classification", width=300) | {"send": "trainable"}, (1000,)),
    "a moving frozen parameter": Case(
        {"kind": "python", "factory": f"{SUPPORT / 'stateful_models.py'}:Centring", "send": "trainable"}, (5,)
    ),
    "personal layers": Case(OWN | {"personal": ["batch_norm"]}, (5,), export="personal"),
    "tuned personal layers": Case(
        OWN | {"personal": ["head.*"]}, (5,), export="personal", settings={"algorithm": {"finetune_steps": 2}}
    ),
    **{
        algorithm["kind"]: Case(OWN, (5,), export="personal", settings={"algorithm": algorithm})
        for algorithm in (
            DITTO,
            {"kind": "local"},
            {"kind": "fedrep", "head_steps": 2},
            {"kind": "pfedme", "lam": 3.0, "inner_lr": 0.05},
            {"kind": "fedavg", "finetune_steps": 2},
        )
    },
    "a user's Ditto": Case(OWN, (5,), export="personal", settings=of_this_file("KeepingDitto")),
    "a user's mixture": Case(OWN, (5,), export="personal", settings=of_this_file("Mixing")),
    **{f"bert {task}": pretrained("bert", TEXTS, task, QUERY) for task in WHOLE_SAMPLES},
    "bert tags": pretrained("bert", "TokenClassification", "tags", QUERY),
    "bert whole": pretrained("bert", TEXTS),
    "a new pooler": pretrained("deberta", TEXTS, lora={"targets": ["query_proj", "dense"]}),
    "a head of another name": pretrained("bart", TEXTS, lora=Q_PROJ),
    "BatchNorm under an adapter": pretrained("resnet", "ImageClassification", lora={"targets": ["convolution"]}),
    "two EOS": pretrained("llama", "CausalLM", "tokens", Q_PROJ | {"freeze_a": True}),
    "two EOS and classes": pretrained("llama", TEXTS, lora=Q_PROJ),
    "a new head for next tokens": pretrained("headless_llama", "TokenClassification", "tokens", Q_PROJ),
    "experts": pretrained("mixtral", "CausalLM", "tokens", Q_PROJ),
    "no padding token": pretrained("codegen", "CausalLM", "tokens", {"targets": ["qkv_proj"]}),
    "a nested config": pretrained("gemma3", "CausalLM", "tokens", Q_PROJ),
    "a nested config and classes": pretrained("gemma3", TEXTS, lora=Q_PROJ),
    "personal adapters": pretrained("bert", TEXTS, lora=QUERY, export="personal", algorithm=DITTO),
    "the best adapter": pretrained("bert", TEXTS, "regression", QUERY, "best", **BEST),
}


def test_every_model_kind_and_task_has_a_case():
    assert {case.model["kind"] for case in CASES.values()} == set(KINDS)
    assert {case.task for case in CASES.values()} == set(TASKS)


def run_and_export(case, folder):
    """Return what plain_scoring.py needs, and the run's own loss and accuracy."""
    folder.mkdir()
    data, model = samples(case.inputs, case.targets), dict(case.model)
    np.savez(folder / "data.npz", **data)
    if case.head:
        model["name"] = tiny_transformers.saved(model["name"], folder)
    settings = {
        "rounds": 2,
        "data": {"kind": "npz", "path": str(folder / "data.npz")},
        "model": model | {"task": case.task},
        "local": {"lr": 0.3 if case.head else 0.02, "batch_size": 3},
        "run": {"device": "cpu"},
    }
    if model["kind"] in ("cnn", "vgg11", "torchvision"):  # a single step of these is slow enough
        settings |= {"rounds": 1, "local": {"lr": 0.002, "batch_size": 6}}
    rounds = run_in(folder / "run", settings, case.settings).rounds

    exports, is_personal = {}, case.export == "personal"
    for client in range(CLIENTS if is_personal else 1):
        flag, path = ("--adapter", f"{folder}/{client}") if "lora" in model else ("--model", f"{folder}/{client}.pt")
        which = {"last": [], "best": ["--best"], "personal": ["--personal", str(client)]}[case.export]
        assert main(["export", str(folder / "run"), flag, path, *which]) == 0
        exports[path] = torch.tensor((data["client_test"] == client) | (not is_personal))

    row = rounds.iloc[-1]
    if case.export == "best":
        row = rounds.loc[rounds.validation_loss.idxmin()]
        assert 0 < row["round"] < len(rounds) - 1
    y = torch.tensor(data["y_test"])
    given = {"model": model, "task": case.task, "head": case.head, "exports": exports, "y": y}
    given |= {"x": torch.tensor(data["x_test"]), "is_whole": "send" not in model}
    given["outputs"] = y.shape[1] if case.task in ("regression", "multilabel") else int(y.max()) + 1
    prefix = "personal" if is_personal else "test"
    return given, (row[f"{prefix}_loss"], row[f"{prefix}_accuracy"])


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, request):
    """By case: the run's scores and the other process's sums, or what was raised. One process scores them all."""
    require(find_spec("peft"), "needs the huggingface extra")
    folder, given, found = tmp_path_factory.mktemp("exports"), {}, {}
    chosen = [item.callspec.params["name"] for item in request.session.items if "outcomes" in item.fixturenames]
    for number, name in enumerate(chosen):
        try:
            given[name], found[name] = run_and_export(CASES[name], folder / str(number))
        except Exception as error:
            found[name] = error
    torch.save(given, folder / "cases.pt")
    sums = json.loads(call([sys.executable, SUPPORT / "plain_scoring.py", folder / "cases.pt"]).stdout)
    return {name: (found[name], sums.get(name)) for name in chosen}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_an_export_gives_the_runs_own_scores(outcomes, name):
    own, sums = outcomes[name]
    if isinstance(own, Exception):
        raise own
    assert isinstance(sums, list), sums
    loss, right, targets = sums
    assert loss / targets == pytest.approx(own[0], rel=2e-5)
    assert CASES[name].task == "regression" or right / targets == pytest.approx(own[1])


def test_a_ditto_that_was_passed_from_python_is_exported(run):
    data = samples((5,), "classification")
    result = run({"rounds": 2}, data=data, algorithm=KeepingDitto())
    built_in = run({"rounds": 2, "algorithm": DITTO}, data=data)
    for name, folder in (("own.pt", result.folder), ("built_in.pt", built_in.folder)):
        assert main(["export", str(folder), "--model", name, "--personal", "1"]) == 0
    torch.testing.assert_close(torch.load("own.pt"), torch.load("built_in.pt"))


def test_a_personal_model_is_not_made_by_edited_code(run, capsys):
    code = "import mpifed\nclass Scaled(mpifed.Algorithm):\n    personal = True\n    def personalize(self, block):\n"
    Path("mine.py").write_text(f"{code}        return 2 * block.start")
    settings = {"rounds": 1, "data": {"clients": 2}, "algorithm": {"kind": "python", "factory": "mine.py:Scaled"}}
    command = ["export", str(run(settings).folder), "--personal", "0", "--model"]
    assert main([*command, "first.pt"]) == 0
    Path("mine.py").write_text(f"{code}        return 3 * block.start")
    assert main([*command, "second.pt"]) == 2 and "code has changed" in capsys.readouterr().err


def test_a_run_of_another_seed_starts_from_the_drawn_base_too(run):
    data, settings = samples((5,), "classification"), {"rounds": 1, "model": OWN | {"send": "trainable"}}
    first = run(settings, data=data)
    second = run(settings, {"seed": 1, "model": {"init": str(first.folder)}}, data=data)
    assert second.rounds.test_loss[0] == first.rounds.test_loss[1]


def test_a_start_on_another_large_drawn_base_is_refused(run):
    model = users("classification", width=300) | {"send": "trainable"}
    data, settings = samples((1000,), "classification"), {"rounds": 1, "model": model}
    init = {"model": {"init": str(run(settings, data=data).folder)}}
    run(settings, init, data=data)
    with pytest.raises(mpifed.BadInput, match="drawn with seed = 0"):
        run(settings, init, {"seed": 1}, data=data)


def test_an_export_that_would_lack_a_trained_buffer_is_refused(run, capsys):
    model = partial(stateful_models.Centring, holder="not persistent")
    result = run({"rounds": 1}, data=samples((5,), "classification"), model=model)
    assert main(["export", str(result.folder), "--model", "model.pt"]) == 2
    assert "buffer centre" in capsys.readouterr().err and not Path("model.pt").exists()


@pytest.mark.parametrize("holder", ["attribute", "unsaved buffer", "list", "unregistered layer", "first call"])
def test_a_random_tensor_outside_the_state_dict_is_never_lost(run, capsys, holder):
    given = {"data": samples((5,), "classification"), "model": partial(stateful_models.RandomFeatures, holder=holder)}
    first = run({"rounds": 1}, **given)
    assert main(["export", str(first.folder), "--model", "model.pt"]) == 2
    assert "its matrix, which" in capsys.readouterr().err and not Path("model.pt").exists()
    init = {"rounds": 1, "model": {"init": str(first.folder)}}
    assert run(init, **given).rounds.test_loss[0] == first.rounds.test_loss[1]
    with pytest.raises(mpifed.BadInput, match=r"matrix .* seed = 0.*register_buffer"):
        run(init, {"seed": 1}, **given)


@pytest.mark.parametrize("holder", ["buffer", "constant", "extra state"])
def test_a_fixed_tensor_that_is_saved_or_built_alike_is_exported(run, holder):
    kind = stateful_models.SavingFeatures if holder == "extra state" else stateful_models.RandomFeatures
    data = samples((5,), "classification")
    result = run({"rounds": 1}, data=data, model=partial(kind, holder=holder))
    assert main(["export", str(result.folder), "--model", "model.pt"]) == 0
    module = kind((5,), 3, holder)
    module.load_state_dict(torch.load("model.pt"))
    loss = torch.nn.functional.cross_entropy(module(torch.tensor(data["x_test"]).float()), torch.tensor(data["y_test"]))
    assert loss.item() == pytest.approx(result.rounds.test_loss[1], rel=1e-5)


@pytest.fixture
def libraries():
    require(find_spec("peft"), "needs the huggingface extra")


@pytest.mark.slow
def test_a_new_head_of_any_name_trains(run, libraries, tmp_path):
    model = {"kind": "huggingface", "name": tiny_transformers.saved("bart", tmp_path), "lora": Q_PROJ}
    data = samples("tokens", "classification")
    first, second = (run({"rounds": rounds, "model": model}, data=data).model for rounds in (1, 2))
    moved = [key for key in first if "classification_head" in key and (first[key] != second[key]).any()]
    assert len(moved) == 4


@pytest.mark.slow
def test_a_language_head_on_an_encoder_is_refused(run, libraries, tmp_path):
    model = {"kind": "huggingface", "name": tiny_transformers.saved("peeking_bert", tmp_path), "task": "tokens"}
    with pytest.raises(mpifed.BadInput, match="outputs depend on later tokens"):
        run({"model": model}, data=samples("tokens", "tokens"))
