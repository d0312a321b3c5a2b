"""Users' models and algorithms that could go wrong in silence, and what a caller in Python is told."""

import configparser
import fcntl
import json
import logging
import os
import re
import sys
from pathlib import Path

import pytest
import torch
from cases import BLOBS, FLOAT64, MODELS, NOISY
from helpers import ROOT, SMALL, assert_close, assert_same_bits, call, cli, own, words
from torch import nn

import mpifed
from mpifed import Algorithm, BadInput, Update
from mpifed.cli.main import main


def of_this_file(section, name, **args):
    return {section: {"kind": "python", "factory": f"{__file__}:{name}", "args": args}}


class NoisyGradients(Algorithm):
    def train(self, block):
        def direction(y, batch):
            return block.gradient(y, batch) + 0.1 * torch.randn_like(y)

        return Update(block.descend(direction=direction) - block.start)


@pytest.mark.parametrize("model", [{}, MODELS["dropout"]], ids=["plain", "dropout"])
@pytest.mark.parametrize("algorithm", [NOISY, of_this_file("algorithm", "NoisyGradients")], ids=["after", "between"])
def test_an_algorithms_draws_are_apart_from_the_models(run, algorithm, model):
    single, other = (run(BLOBS, FLOAT64, model, algorithm, {"run": {"engine": name}}) for name in ("single", "auto"))
    assert other.launches[0]["engine"] != "single"
    assert_close(single.model, other.model, 1e-10)


class Forgetful(Algorithm):
    def __init__(self):
        self.seen, self.velocity = {}, 0

    def train(self, block):
        self.seen.update(dict.fromkeys(block.clients.tolist(), True))
        return super().train(block)

    def finish(self, update, server):
        self.velocity = 0.9 * self.velocity + update
        return self.velocity


def test_state_in_an_algorithms_attribute_is_named(run, caplog):
    run(BLOBS, of_this_file("algorithm", "Forgetful"))
    assert caplog.text.count("train changes self.seen") == caplog.text.count("finish changes self.velocity") == 1


def test_cures_from_python_are_in_its_terms_and_work(run):
    run(SMALL, out="out")
    with pytest.raises(BadInput, match="another out=, or start again with overwrite=True"):
        run(SMALL, {"seed": 1}, out="out")
    assert run(SMALL, {"seed": 1}, out="out", overwrite=True).config["seed"] == 1


def test_a_caller_can_silence_the_notes(run, caplog):
    logging.getLogger("mpifed").setLevel(logging.WARNING)
    run(SMALL)
    assert not caplog.text


def adapted(shape, outputs):
    seed = int(os.environ.get("BASE_SEED", 0))
    base, head = nn.Linear(5, 1000).requires_grad_(False), nn.Linear(1000, outputs, bias=False)
    nn.init.normal_(base.weight, std=0.1, generator=torch.Generator().manual_seed(seed))
    return nn.Sequential(base, head)


def test_a_frozen_base_need_not_be_charged_or_saved(run, caplog, monkeypatch):
    whole = run(BLOBS, model=adapted)
    assert "36 kB, of which 24 kB are frozen" in caplog.text and set(whole.updates.bytes_up) == {36_000}
    caplog.clear()
    trainable = {"model": {"send": "trainable"}}
    run(BLOBS, trainable, {"rounds": 2}, model=adapted, out="out")
    with pytest.raises(BadInput, match="frozen part has changed"):
        monkeypatch.setenv("BASE_SEED", "1")
        run(BLOBS, trainable, model=adapted, out="out")
    monkeypatch.delenv("BASE_SEED")
    resumed = run(BLOBS, trainable, model=adapted, out="out")
    assert (
        set(resumed.updates.bytes_up) == set(resumed.updates.bytes_down) == {12_000} and "are frozen" not in caplog.text
    )
    assert_close(resumed.model, {"1.weight": whole.model["1.weight"]}, 0)
    run(BLOBS, trainable, {"model": {"init": "out"}}, model=adapted)


class Versioned(nn.Linear):
    _version = 2

    def __init__(self, shape, outputs):
        super().__init__(shape[0], outputs)
        self.vocabulary = {"words": ("a", "b"), 3: torch.arange(4).view(2, 2)}

    def get_extra_state(self):
        return self.vocabulary

    def set_extra_state(self, state):
        self.vocabulary = state

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata.get("version") != 2:
            raise ValueError("version should be 2")
        super()._load_from_state_dict(state, prefix, metadata, *rest)


def test_a_module_that_checks_its_version_resumes(run):
    run(BLOBS, {"rounds": 2}, model=Versioned, out="out")
    assert_same_bits(run(BLOBS, model=Versioned, out="out").folder, run(BLOBS, model=Versioned).folder)


def test_an_export_keeps_versions_and_extra_state(run):
    trained = run(BLOBS, model=Versioned)
    assert main(["export", str(trained.folder), "--model", "model.pt"]) == 0
    (module := Versioned((5,), 3)).vocabulary = None
    module.load_state_dict(torch.load("model.pt"))
    assert repr(module.vocabulary) == repr(Versioned((5,), 3).vocabulary)
    started = run(BLOBS, {"model": {"init": "model.pt"}}, model=Versioned)
    assert started.rounds.test_loss[0] == trained.rounds.test_loss.iloc[-1]


@pytest.mark.parametrize("init", ["out", "out/checkpoint.h5"])
def test_a_run_can_start_from_another(run, init):
    trained = run(BLOBS, MODELS["batch_norm"], out="out")
    started = run(BLOBS, MODELS["batch_norm"], {"model": {"init": init}})
    assert started.rounds.test_loss[0] == trained.rounds.test_loss.iloc[-1]
    with pytest.raises(BadInput, match=r"is a trace.*checkpoint\.h5"):
        run(BLOBS, {"model": {"init": "out/trace.h5"}})


class Autocast(nn.Linear):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(x)


def test_bfloat16_outputs(run):
    metric = {"model": {"metrics": {"seen": own("samples_seen")}}}
    low, full = (run(BLOBS, metric, model=lambda *_, kind=kind: kind(5, 3)).model for kind in (Autocast, nn.Linear))
    assert_close(low, full, 0.01)


class Narrow(Algorithm):
    client_state = ("last",)

    def __init__(self, widen):
        self.widen = widen

    def coefficients(self, cohort):
        weights = cohort.weights
        weights *= torch.as_tensor(cohort.steps).numpy()
        return weights / weights.sum()

    def train(self, block):
        delta = (block.descend() - block.start + 0 * torch.as_tensor(block.clients)[:, None]).bfloat16()
        delta = delta.float() if self.widen else delta
        return Update(delta, state={"last": delta})


def test_an_algorithm_may_use_its_arrays_freely_and_return_bfloat16(run):
    narrow, wide = (run(BLOBS, of_this_file("algorithm", "Narrow", widen=widen)) for widen in (False, True))
    assert_same_bits(narrow.folder, wide.folder)
    assert narrow.updates.weight.equals(run(BLOBS).updates.weight)


class Buggy(Algorithm):
    def train(self, block):
        raise ZeroDivisionError("a bug")


@pytest.mark.mpi
def test_a_bug_on_all_ranks_is_shown_once():
    command = words(BLOBS, of_this_file("algorithm", "Buggy"))
    errors = call(["mpirun", "-n", 2, sys.executable, "-m", "mpifed", "run", *command], status=None).stderr
    assert errors.count("Traceback") == errors.count("ZeroDivisionError: a bug") == 1


PRECISION = """
import json, torch, mpifed
backends, seen = torch.backends, []
def now():
    operations = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul
    return [operation.fp32_precision for operation in operations] + [torch.is_autocast_enabled("cpu")]
torch.set_float32_matmul_precision("medium")
backends.cudnn.conv.fp32_precision = "ieee"
with torch.autocast("cpu"):
    before = now()
    trace = mpifed.run({"rounds": 1}, out="out", on_round=lambda row: seen.append(now()))
    print(json.dumps([before, *seen, now(), torch.get_float32_matmul_precision()]))
"""


def test_a_run_sets_records_and_restores_its_precision():
    before, during, after, older_switch = json.loads(call([sys.executable, "-c", PRECISION]).stdout)
    assert during == ["ieee"] * 4 + [False] and before == after != during and older_switch == "medium"
    assert set(mpifed.read_trace("out").launches[0]["float32_precision"].values()) == {"ieee"}


def test_a_lock_on_a_runs_files_is_no_damage(run):
    run(SMALL, out="out")
    with Path("out/trace.h5").open() as trace, Path("out/checkpoint.h5").open() as checkpoint:
        for file in (trace, checkpoint):
            fcntl.flock(file, fcntl.LOCK_EX)
        errors = cli("run", *words(SMALL, {"rounds": 4}), "--out", "out", HDF5_USE_FILE_LOCKING="TRUE").stderr
    assert "Resuming after round 3" in errors


def test_every_library_that_is_imported_is_declared():
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    lists = (
        setup["options"]["install_requires"],
        *map(setup["options.extras_require"].get, ("parquet", "privacy", "huggingface")),
    )
    declared = set(re.findall(r"^[\w-]+", "\n".join(lists), re.MULTILINE))
    source = "".join(file.read_text() for file in (ROOT / "mpifed").rglob("*.py"))
    imported = set(
        re.findall(r"^ *(?:from (\w+)[\w.]* import|import (\w+)(?:[.\w]*)(?: as \w+)?$)", source, re.MULTILINE)
    )
    names = {"".join(pair) for pair in imported} - set(sys.stdlib_module_names) - {"mpifed"}
    projects = {"PIL": "pillow", "bs4": "beautifulsoup4", "pydantic_core": "pydantic", "dp_accounting": "dp-accounting"}
    assert "torch" in names and {projects.get(name, name) for name in names} <= declared
