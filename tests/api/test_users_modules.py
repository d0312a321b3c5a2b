"""Users' models that could go wrong in silence: frozen bases, versions, extra state and narrow types."""

import os

import pytest
import torch
from cases import BLOBS, MODELS
from helpers import assert_close, assert_same_bits, own
from torch import nn

from mpifed import BadInput
from mpifed.cli.main import main


def adapted(shape, outputs):
    seed = int(os.environ.get("BASE_SEED", 0))
    base = nn.Linear(5, 1000).requires_grad_(False)
    head = nn.Linear(1000, outputs, bias=False)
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
    assert set(resumed.updates.bytes_up) == set(resumed.updates.bytes_down) == {12_000}
    assert "are frozen" not in caplog.text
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
    module = Versioned((5,), 3)
    module.vocabulary = None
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
