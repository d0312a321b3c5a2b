"""A built-in algorithm's file, copied unchanged and named as a user's, does all that the built-in one does."""

import inspect
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from cases import BLOBS, MODELS
from helpers import assert_same_bits, layered

import mpifed
from mpifed import BadInput
from mpifed.algorithms.methods.ditto import Ditto
from mpifed.cli.main import main
from mpifed.experiment.registry import part

KEYS = {
    "ditto": {"lam": 0.4},
    "fedrep": {"head_steps": 2},
    "scaffold": {},
    "local": {},
    "fednova": {"tau_eff": 2.5, "normalize_by": "steps"},
    "fedasync": {},
    "ca2fl": {},
    "fedstale": {"beta": 0.5},
    "qfedavg": {"q": 2.0},
}
BUFFERED = {"cohort": {"kind": "buffered", "concurrency": 2, "buffer": 2}}
PRIVATE = {"privacy": {"clip_norm": 0.3, "noise_multiplier": 0.2}}
MEDIAN = {"aggregator": {"kind": "median"}}


def built_in(kind, **keys):
    return {"algorithm": {"kind": kind, **KEYS[kind], **keys}}


def copied(kind, **keys):
    """Copy the algorithm's file to mine.py, and return the settings that run it from there."""
    algorithm_class = part("algorithm", kind)
    shutil.copy(inspect.getfile(algorithm_class), "mine.py")
    factory = f"mine.py:{algorithm_class.__name__}"
    return {"algorithm": {"kind": "python", "factory": factory, "args": KEYS[kind] | keys}}


def exported(result, *options):
    assert main(["export", str(result.folder), "--model", "model.pt", *options]) == 0
    return dict(torch.load("model.pt"))


@pytest.mark.parametrize(
    ("kind", "keys", "settings"),
    [
        ("ditto", {}, MODELS["batch_norm"] | {"algorithm": {"weights": "uniform"}}),
        ("fedrep", {}, PRIVATE),
        ("fedrep", {"normalize_by": "steps"}, MEDIAN | {"local": {"momentum": 0.9}}),
        ("fedrep", {}, {"partition": {"validation_fraction": 0.2}, "stop": {"patience": 9}}),
        ("scaffold", {}, {"local": {"momentum": 0.9}, "algorithm": {"finetune_steps": 2}}),
        ("local", {}, {}),
        ("fednova", {}, PRIVATE),
        ("fedasync", {"normalize_by": "solver"}, {"cohort": BUFFERED["cohort"] | {"buffer": 1}}),
        ("ca2fl", {"normalize_by": "steps"}, BUFFERED | {"algorithm": {"weights": "uniform"}}),
        ("fedstale", {}, {"model": {"personal": ["2.*"]}, "compression": {"kind": "sign"}}),
        ("qfedavg", {}, {}),
    ],
)
def test_a_copy_gives_the_same_bits_also_when_resumed(run, kind, keys, settings):
    original = run(BLOBS, built_in(kind, **keys), settings)
    run(BLOBS, copied(kind, **keys), settings, {"rounds": 2}, out="out")
    resumed = run(BLOBS, copied(kind, **keys), settings, out="out")
    assert_same_bits(original.folder, resumed.folder)


@pytest.mark.parametrize(
    ("kind", "keys", "settings", "reason"),
    [
        ("ditto", {"lam": -1.0}, {}, r"lam is -1\.0, but should be greater than or equal to 0"),
        ("ditto", {"lamb": 1.0}, {}, r"lamb is not a known key\. Did you mean algorithm\.(args\.)?lam\?"),
        ("ditto", {}, {"local": {"mu": 0.1}}, r"no place for a proximal term.*Set local\.mu = 0"),
        ("ditto", {}, {"algorithm": {"finetune_steps": 1}}, r"algorithm\.finetune_steps"),
        ("ditto", {}, BUFFERED, "assumes synchronous rounds"),
        ("ditto", {}, {"partition": {"kind": "iid", "clients": 3}}, r"Set partition\.test_fraction"),
        ("fedrep", {}, {"partition": {"unseen_fraction": 0.3}}, "leaves no whole global model"),
        ("fedrep", {"normalize_by": "steps"}, PRIVATE, "normalize_by = steps scales the step by who takes part"),
        ("scaffold", {}, {"local": {"kind": "adamw"}}, "needs a solver that sums gradients"),
        ("scaffold", {}, MEDIAN, "sends a second vector"),
        ("scaffold", {}, BUFFERED, "assumes synchronous rounds"),
        ("fedasync", {}, BUFFERED, "one model at a time"),
        ("fedstale", {}, PRIVATE, "works on each update as it arrives"),
        ("qfedavg", {}, MEDIAN, "weighs all updates alike"),
        ("local", {}, {"server": {"lr": 2.0}}, "no server step"),
        ("local", {}, {"compression": {"kind": "sign"}}, "sends nothing"),
    ],
)
@pytest.mark.parametrize("algorithm", [built_in, copied])
def test_a_copy_meets_the_same_refusals(run, algorithm, kind, keys, settings, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, algorithm(kind, **keys), settings)


@pytest.mark.parametrize("kind", ["ditto", "fedrep", "local"])
def test_a_copy_exports_and_reports_the_same_without_its_code(run, capsys, kind):
    original = run(BLOBS, built_in(kind))
    copy = run(BLOBS, copied(kind))
    Path("mine.py").unlink()

    client = ["--personal", str(original.updates.client.iloc[-1])]
    torch.testing.assert_close(exported(copy, *client), exported(original, *client), rtol=0, atol=0)

    capsys.readouterr()
    answers = []
    for result in (original, copy):
        status = main(["export", str(result.folder), "--model", "model.pt"])
        answers.append((status, "layers are untrained" in capsys.readouterr().err))
    assert answers == [(2 if kind == "local" else 0, kind == "fedrep")] * 2

    tables = [mpifed.report(result.folder).select_dtypes("number") for result in (original, copy)]
    timings = [column for column in tables[0] if "wall" in column or "real" in column]
    assert len(tables[0]) and tables[0].drop(columns=timings).equals(tables[1].drop(columns=timings))


def test_a_copy_without_a_global_model_scores_no_other_data(run, capsys):
    result = run(BLOBS, copied("fedrep"))
    assert main(["evaluate", str(result.folder), "data.args.scale=2.0"]) == 2
    assert "belong to its own clients" in capsys.readouterr().err


@pytest.mark.parametrize(
    "algorithm", [Ditto(Ditto.Settings(lam=0.4)), partial(Ditto, lam=0.4), partial(Ditto, Ditto.Settings(lam=0.4))]
)
def test_a_class_with_settings_may_be_passed_from_python(run, algorithm):
    assert_same_bits(run(BLOBS, algorithm=algorithm).folder, run(BLOBS, built_in("ditto")).folder)
    with pytest.raises(BadInput, match="Ditto has no place for a proximal term"):
        run(BLOBS, {"local": {"mu": 0.1}}, algorithm=algorithm)


class DroppingItsSettings(Ditto):
    def __init__(self, settings):
        self.lam = settings.lam


def test_settings_that_would_have_no_effect_are_refused(run):
    with pytest.raises(BadInput, match=r"Set algorithm\.weights instead"):
        run(BLOBS, copied("ditto", weights="uniform"))
    with pytest.raises(BadInput, match=r"Keep them as self\.settings"):
        run(BLOBS, algorithm=partial(DroppingItsSettings, lam=0.4))


def test_checking_an_experiment_loads_no_code():
    assert layered({"algorithm": {"kind": "python", "factory": "missing.py:Mine"}}).algorithm.args == {}
