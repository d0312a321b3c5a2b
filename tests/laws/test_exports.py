"""The law of exports: loaded by plain torch or peft in another process, they give the run's own scores.

Every model kind and task of the schema goes through it. A new one fails until it has samples here, and a plain form
in plain_scoring.py.
"""

import json
import sys
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import get_args

import numpy as np
import pytest
import tiny_transformers
import torch
from export_cases import CLIENTS, DITTO, samples, users_algorithm, users_model
from helpers import SUPPORT, call, require, run_in
from kinds import CAPACITY_KINDS

from mpifed.cli.main import main
from mpifed.experiment.model import ModelSettings
from mpifed.experiment.registry import PARTS

TASKS = get_args(get_args(ModelSettings.model_fields["task"].annotation)[0])
WHOLE_SAMPLES = ("classification", "regression", "multilabel")


@dataclass
class Case:
    model: dict
    inputs: object
    """A sample's shape, or "tokens"."""
    targets: str = "classification"
    export: str = "last"
    settings: dict = field(default_factory=dict)
    head: str = ""
    level: float | None = None

    @property
    def task(self):
        return "tokens" if self.targets == "tags" else self.targets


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
    "resnet": ({"depth": 18, "norm": "batch"}, (3, 9, 9), ["classification"]),
    "torchvision": ({"name": "shufflenet_v2_x0_5"}, (3, 8, 8), ["classification"]),
    "lstm": ({"hidden": [4]}, "tokens", [*WHOLE_SAMPLES, "tokens"]),
}
OWN = users_model("classification")
QUERY = {"targets": ["query"]}
Q_PROJ = {"targets": ["q_proj"]}
TEXTS = "SequenceClassification"
BEST = {"rounds": 6, "local": {"lr": 0.1}, "run": {"keep_best": True}}
GOSSIP = {"topology": {"kind": "gossip", "graph": "one_peer"}, "cohort": {"kind": "uniform", "size": 2}}
LISTED_RANKS = {"kind": "lora", "assign": [1, 0.5], "merge": "svd"}
CASES = {
    **{
        f"{kind} {task}": Case({"kind": kind, **settings}, inputs, task)
        for kind, (settings, inputs, tasks) in NETWORKS.items()
        for task in tasks
    },
    **{f"python {task}": Case(users_model(task), "tokens" if task == "tokens" else (2, 3, 4), task) for task in TASKS},
    "standardized": Case({"kind": "mlp"}, (5,), settings={"data": {"normalize": "feature"}}),
    "best": Case(users_model("regression"), (5,), "regression", "best", BEST),
    "a small drawn base": Case(OWN | {"send": "trainable"}, (5,)),
    "a large drawn base": Case(users_model("classification", width=300) | {"send": "trainable"}, (1000,)),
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
    "gossip": Case(OWN, (5,), export="personal", settings=GOSSIP),
    "the mean of gossip": Case(OWN, (5,), settings=GOSSIP),
    "clusters": Case(OWN, (5,), export="personal", settings={"topology": {"kind": "clusters", "count": 2}}),
    **{
        kind: Case({"kind": "mlp"}, (5,), settings={"capacity": table}, level=0.5)
        for kind, table in CAPACITY_KINDS.items()
        if kind not in ("full", "lora")
    },
    "a lower rank": replace(pretrained("bert", TEXTS, lora=QUERY, capacity=CAPACITY_KINDS["lora"]), level=0.5),
    "personal ranks": pretrained(
        "bert", TEXTS, lora=QUERY, export="personal", capacity=LISTED_RANKS, algorithm={"finetune_steps": 2}
    ),
    "a user's Ditto": Case(OWN, (5,), export="personal", settings=users_algorithm("KeepingDitto")),
    "a user's mixture": Case(OWN, (5,), export="personal", settings=users_algorithm("Mixing")),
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
    assert {case.model["kind"] for case in CASES.values()} == set(PARTS["model"])
    assert {case.task for case in CASES.values()} == set(TASKS)


def run_and_export(case, folder):
    """Return what plain_scoring.py needs, and the run's own loss and accuracy."""
    folder.mkdir()
    data = samples(case.inputs, case.targets)
    model = dict(case.model)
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
    if model["kind"] in ("cnn", "vgg11", "resnet", "torchvision"):  # a single step of these is slow enough
        settings |= {"rounds": 1, "local": {"lr": 0.002, "batch_size": 6}}
    rounds = run_in(folder / "run", settings, case.settings).rounds

    exports = {}
    is_personal = case.export == "personal"
    for client in range(CLIENTS if is_personal else 1):
        flag = "--adapter" if "lora" in model else "--model"
        path = f"{folder}/{client}" if "lora" in model else f"{folder}/{client}.pt"
        which = {"last": [], "best": ["--best"], "personal": ["--personal", str(client)]}[case.export]
        if case.level:
            which += ["--capacity", str(case.level)]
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
    if case.level:
        given["level"] = case.level
        return given, (row[f"loss_at_{case.level}"], row[f"accuracy_at_{case.level}"])
    prefix = "personal" if is_personal else "test"
    return given, (row[f"{prefix}_loss"], row[f"{prefix}_accuracy"])


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, request):
    """By case: the run's scores and the other process's sums, or what was raised. One process scores them all."""
    require(find_spec("peft"), "needs the huggingface extra")
    folder = tmp_path_factory.mktemp("exports")
    given = {}
    found = {}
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
