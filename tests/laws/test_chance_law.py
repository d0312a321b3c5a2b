"""The law of held-out samples: with labels that are pure chance, nothing scores above chance.

The kinds come from the experiment's schema, so one that is added later is held to it too.
"""

import json
import math
from typing import get_args

import numpy as np
import pytest
from chance_data import CLASSES, LEARNERS, WRITERS, frame, noise
from helpers import assert_close, layered, own
from kinds import CAPACITY_KINDS

from mpifed import BadInput
from mpifed.cli.main import main
from mpifed.experiment.sections import classes_of
from mpifed.parallel.world import World
from mpifed.rounds.assembly import set_up

BY_HEART = {
    "rounds": 15,
    "data": {"kind": "python", "factory": "chance_data:noise", "normalize": "feature"},
    "partition": {"kind": "iid", "clients": 2, "test_fraction": 0.4},
    "model": {"kind": "linear"},
    "algorithm": {"kind": "fedavg"},
    "local": {"lr": 0.1, "batch_size": 20},
    "run": {"device": "cpu", "eval_every": 0},
}
REQUIRED = {
    "alpha": 2.0,
    "per_client": 3,
    "size": 2,
    "candidates": 2,
    "rate": 0.9,
    "concurrency": 2,
    "buffer": 2,
    "lam": 1.0,
    "inner_lr": 0.02,
    "head_steps": 2,
    "edges": 2,
    "graph": "ring",
    "count": 2,
    "seconds": 3.0,
    "q": 0.1,
}
"""A value for each key that some kind cannot do without."""
COMPANIONS = {
    "fedprox": {"local": {"mu": 0.01}},
    "pfedme": {"local": {"lr": 0.5}},
    "fedasync": {"cohort": {"kind": "buffered", "concurrency": 2, "buffer": 1}, "rounds": 60},
}
"""What some kinds need of the other sections."""
FACTORIES = {"cohort": own("LeastSeen"), "algorithm": own("Noisy"), "model": own("Awkward")}


def choices(section, key):
    annotation = next(iter(classes_of(section).values())).model_fields[key].annotation
    return [choice for part in get_args(annotation) for choice in get_args(part) or [part] if isinstance(choice, str)]


def of_kind(section, kind):
    needed = [key for key, field in classes_of(section)[kind].model_fields.items() if field.is_required()]
    values = REQUIRED | {"kind": kind, "factory": FACTORIES.get(section)}
    return {section: {key: values[key] for key in ["kind", *needed]}}


def assert_chance(accuracy, samples, chance=1 / CLASSES):
    assert accuracy < chance + 3.5 * math.sqrt(chance * (1 - chance) / samples)


def assert_learned_only_by_heart(result, chance=1 / CLASSES):
    """A model that had learned nothing would score chance on a leak too."""
    last = result.rounds.iloc[-1]
    assert last.train_loss < 0.5 * result.rounds.test_loss.fillna(result.rounds.personal_loss)[0]
    scores = last[["test_accuracy", "personal_accuracy"]].dropna()
    assert_chance(scores.max(skipna=False), result.clients.test_samples.sum(), chance)


@pytest.mark.parametrize("kind", [kind for kind, section in classes_of("data").items() if not section.is_generated])
def test_every_way_of_reading(run, kind):
    data = {"kind": kind, "normalize": "feature"} | WRITERS[kind](kind)
    assert_learned_only_by_heart(run(BY_HEART, {"data": data}, LEARNERS.get(kind, {})))


@pytest.mark.parametrize("hold_out", choices("partition", "hold_out"))
@pytest.mark.parametrize("kind", classes_of("partition"))
def test_every_way_of_splitting(run, kind, hold_out):
    shares = {"clients": 2, "test_fraction": 0.4, "validation_fraction": 0.2, "hold_out": hold_out}
    result = run(BY_HEART, of_kind("partition", kind), {"partition": shares})
    assert_learned_only_by_heart(result)
    assert_chance(result.rounds.validation_accuracy.iloc[-1], 40)


def test_unseen_clients(run):
    result = run(BY_HEART, {"partition": {"unseen_fraction": 0.5}})
    assert_learned_only_by_heart(result)
    assert_chance(result.rounds.unseen_accuracy.iloc[-1], 100)


@pytest.mark.parametrize("kind", classes_of("partition"))
def test_windows_under_every_partition(run, kind):
    data = {"factory": "chance_data:windows"}
    result = run(
        BY_HEART, of_kind("partition", kind), {"data": data, "partition": {"clients": 2, "test_fraction": 0.4}}
    )
    assert_chance(result.rounds.test_accuracy.iloc[-1], 32)  # recordings


@pytest.mark.parametrize("layout", ["flat", "time_first", "channels_first", "newest_first", "beside_other_columns"])
def test_windows_in_every_layout(run, layout):
    data = {"data": {"factory": "chance_data:windows", "args": {"layout": layout, "stride": 2}}}
    assert_chance(run(BY_HEART, data).rounds.test_accuracy.iloc[-1], 32)
    assert run(BY_HEART, data, {"partition": {"hold_out": "random"}}).rounds.test_accuracy.iloc[-1] > 0.6


def test_data_that_holds_every_sample_twice(run):
    data = {"data": {"factory": "chance_data:twice"}}
    assert_learned_only_by_heart(run(BY_HEART, data))
    assert_chance(run(BY_HEART, data, {"partition": {"unseen_fraction": 0.5}}).rounds.unseen_accuracy.iloc[-1], 100)
    assert run(BY_HEART, data, {"partition": {"hold_out": "random"}}).rounds.test_accuracy.iloc[-1] > 0.55


@pytest.mark.parametrize("task", choices("model", "task"))
def test_every_task(run, task):
    model = {"kind": "python", "factory": "chance_data:by_heart", "args": {"task": task}, "task": task}
    rate = 0.02 if task == "regression" else 0.5
    result = run(BY_HEART, {"data": {"args": {"task": task}}, "model": model, "local": {"lr": rate}})
    if task == "regression":  # the targets are -1 and 1
        assert result.rounds.train_loss.iloc[-1] < 0.3 and result.rounds.test_loss.iloc[-1] > 0.9
    else:
        assert_learned_only_by_heart(result, 0.5 if task == "multilabel" else 1 / CLASSES)


@pytest.mark.parametrize(
    ("section", "kind"), [(name, kind) for name in ("cohort", "algorithm", "topology") for kind in classes_of(name)]
)
def test_every_cohort_and_algorithm(run, section, kind):
    layers = {"model": {"kind": "mlp", "hidden": [32]}, "rounds": 30}
    layers |= COMPANIONS.get(kind, {})
    assert_learned_only_by_heart(run(BY_HEART, layers, of_kind(section, kind)))


@pytest.mark.parametrize("kind", [kind for kind in CAPACITY_KINDS if kind not in ("full", "lora")])
def test_every_way_of_slicing(run, kind):
    result = run(BY_HEART, {"model": {"kind": "mlp", "hidden": [64]}, "rounds": 30, "capacity": CAPACITY_KINDS[kind]})
    assert_learned_only_by_heart(result)
    assert_chance(result.rounds["accuracy_at_0.5"].iloc[-1], result.clients.test_samples.sum())


SLOW_MODELS = ("huggingface", "vgg11")
MODELS = {
    "torchvision": {"name": "squeezenet1_1"},
    "python": {"factory": "chance_data:by_heart", "args": {"task": "classification"}},
    "resnet": {"width": 0.25, "norm": "batch"},
    "lstm": {"hidden": [4]},
    "huggingface": {"name": "base"},
}


@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=pytest.mark.slow) if kind in SLOW_MODELS else kind for kind in classes_of("model")],
)
def test_no_model_depends_on_what_is_held_out(run, kind):
    """Large models take too long to learn noise by heart, so here the held-out samples are changed instead."""
    takes_tokens = kind in ("lstm", "huggingface")
    if kind == "huggingface":
        import transformers

        config = transformers.GPT2Config(vocab_size=256, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
        transformers.GPT2Model(config).save_pretrained("base")
    made = noise((6,) if takes_tokens else (3, 32, 32), samples=24)
    data = {"kind": "npz", "path": "noise.npz", "normalize": "none" if takes_tokens else "channel"}
    layers = (BY_HEART, {"rounds": 1, "data": data, "model": {"kind": kind} | MODELS.get(kind, {})})
    layers = (*layers, {"local": {"lr": 0.01}, "run": {"engine": "single"}})
    made["x"][:, 0] = 255  # so that the largest token is not only among those held out
    np.savez("noise.npz", **made)
    first = run(*layers)
    held_out = set_up(layered(*layers), World()).federation.test.rows
    made["x"][held_out] //= 2
    made["y"][held_out] = 0
    np.savez("noise.npz", **made)
    second = run(*layers)
    assert_close(first.model, second.model, 0)
    assert first.rounds.test_loss[1] != second.rounds.test_loss[1]


TABLE = {"data": {"kind": "csv", "path": "rows.csv", "normalize": "feature"}}
OTHER_SPLITS = {
    "the_same": {},
    "another_seed": {"seed": 1},
    "another_seed_for_the_batches": {"seed": 1, "partition": {"seed": 0}},
    "more_clients": {"partition": {"clients": 3}},
    "more_held_out": {"partition": {"test_fraction": 0.8}},
    "the_last": {"partition": {"hold_out": "last"}},
    "a_sorted_copy": {"data": {"path": "sorted.csv"}},
    "in_double_precision": {"seed": 1, "run": {"dtype": "float64"}},
}


@pytest.fixture
def trained(run):
    frame().to_csv("rows.csv", index=False)
    frame().sort_values("pixel3").iloc[:, ::-1].to_csv("sorted.csv", index=False)
    np.savez("rows.npz", x=frame().drop(columns="label").to_numpy()[::-1], y=frame().label[::-1])
    frame().sort_values("pixel3")[::2].to_csv("half.csv", index=False)
    return run(BY_HEART, TABLE, out="trained")


@pytest.mark.parametrize("name", OTHER_SPLITS)
def test_every_way_of_starting(run, trained, name):
    assert main(["export", "trained", "--model", "trained.pt"]) == 0
    for init in ("trained", "trained/checkpoint.h5", "trained.pt"):
        layers = (BY_HEART, TABLE, {"rounds": 1, "model": {"init": init}}, OTHER_SPLITS[name])
        if name in ("the_same", "another_seed_for_the_batches"):
            assert run(*layers).rounds.test_accuracy[0] == trained.rounds.test_accuracy.iloc[-1]
        else:
            with pytest.raises(BadInput, match=r"model\.init was trained on .* partition\.seed"):
                run(*layers)


def test_a_model_remembers_what_its_own_start_was_trained_on(run, trained):
    (frame() + 1).assign(label=frame().label).to_csv("other.csv", index=False)
    run(BY_HEART, TABLE, {"rounds": 1, "data": {"path": "other.csv"}, "model": {"init": "trained"}}, out="between")
    with pytest.raises(BadInput, match=r"partition\.seed"):
        run(BY_HEART, TABLE, {"seed": 1, "model": {"init": "between"}})


@pytest.mark.parametrize("name", sorted(OTHER_SPLITS.keys() - {"the_same"}))
def test_every_way_of_resuming(run, trained, name):
    with pytest.raises(BadInput, match=r"has changed|different experiment"):
        run(BY_HEART, TABLE, {"rounds": 16}, OTHER_SPLITS[name], out="trained")
    assert_learned_only_by_heart(run(BY_HEART, TABLE, {"rounds": 16}, out="trained"))


@pytest.mark.parametrize(
    "keys",
    ["", "data.path=sorted.csv", "run.dtype=float64", "data.kind=npz data.path=rows.npz", "data.path=half.csv"],
)
def test_every_way_of_evaluating(trained, capsys, keys):
    assert main(["evaluate", "trained", *keys.split(), "--json"]) == 0
    accuracy = json.loads(capsys.readouterr().out)["test_accuracy"]
    assert_chance(accuracy, 40)
    assert accuracy == trained.rounds.test_accuracy.iloc[-1] or "half" in keys
