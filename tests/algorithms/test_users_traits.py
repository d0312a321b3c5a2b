"""What a user's `Settings` declare takes full effect or is refused, and it touches no other algorithm."""

from typing import Literal

import pytest
import torch
from cases import BLOBS, MODELS
from helpers import assert_same_bits, words

import mpifed
from mpifed import Algorithm, BadInput, Update
from mpifed.algorithms.kept_models import KEPT_MODEL, KeepsPersonalModels
from mpifed.algorithms.methods.ditto import Ditto
from mpifed.cli.main import main
from mpifed.experiment.algorithm import AlgorithmSettings, FineTuningSettings
from mpifed.experiment.fields import Steps, setting
from mpifed.experiment.traits import Trait

STOPPING = {"partition": {"validation_fraction": 0.2}, "stop": {"accuracy": 0.01}}


def declaring(*declared, base=Algorithm, **members):
    """Return an algorithm class with those traits and members."""

    class Settings(AlgorithmSettings):
        traits = declared

    return type("Mine", (base,), {"Settings": Settings, **members})


def test_personal_layers_leave_no_global_model(run):
    fedper = declaring(Trait.PERSONAL_LAYERS)
    assert len(run(BLOBS, STOPPING, algorithm=fedper).rounds) <= 2
    with pytest.raises(BadInput, match="Mine leaves no whole global model"):
        run(BLOBS, {"partition": {"unseen_fraction": 0.3}}, algorithm=fedper)


def test_personal_layers_need_samples_held_out_on_each_client(run):
    with pytest.raises(BadInput, match=r"Set partition\.test_fraction"):
        run(BLOBS, {"partition": {"kind": "iid", "clients": 3}}, algorithm=declaring(Trait.PERSONAL_LAYERS))


class FedPer(Algorithm):
    class Settings(AlgorithmSettings):
        traits = (Trait.PERSONAL_LAYERS,)


def test_an_untrained_head_scores_no_other_data(run, capsys):
    result = run(BLOBS, {"algorithm": {"kind": "python", "factory": f"{__file__}:FedPer"}})
    assert main(["evaluate", str(result.folder), "data.args.scale=2.0"]) == 2
    assert "belong to its own clients" in capsys.readouterr().err


def test_a_run_without_a_global_model_neither_reports_nor_exports_one(run, capsys):
    result = run(BLOBS, algorithm=declaring(Trait.NO_GLOBAL_MODEL, personal=True))
    assert len(mpifed.report(result.folder)) == 1
    assert main(["export", str(result.folder), "--model", "model.pt"]) == 2
    assert "--personal" in capsys.readouterr().err


class Hermit(KeepsPersonalModels):
    vectors_sent = 0

    def coefficients(self, cohort):
        return 0 * cohort.weights

    def train(self, block):
        after = block.descend(self.personalize(block))
        return Update(after - block.start, {KEPT_MODEL: after})


def test_training_alone_sends_nothing_and_leaves_no_global_model(run):
    alone = declaring(Trait.TRAINS_ALONE, base=Hermit)
    slow_links = {"clock": {"uplink_mbps": 0.001, "latency_seconds": 5.0}}
    linked = run(BLOBS, slow_links, algorithm=alone)
    local = run(BLOBS, {"algorithm": {"kind": "local"}})
    assert linked.rounds.sim_time.equals(local.rounds.sim_time)
    torch.testing.assert_close(linked.model, local.model, rtol=0, atol=0)
    with pytest.raises(BadInput, match="Mine leaves no whole global model"):
        run(BLOBS, {"partition": {"unseen_fraction": 0.3}}, algorithm=alone)


@pytest.mark.parametrize(
    ("members", "settings", "reason"),
    [
        ({"vectors_sent": 1}, {}, r"Set Mine\.vectors_sent = 0"),
        ({"server_state": ("mean",)}, {}, r"Remove Mine\.server_state"),
        ({"finish": lambda self, update, server: update + 1}, {}, r"Remove Mine\.finish"),
        ({"server_step": lambda self, update, view: update + 1}, {}, r"Remove Mine\.server_step"),
        ({"coefficients": Algorithm.coefficients}, {}, r"Return zeros from Mine\.coefficients"),
        ({"personal": False}, {}, r"Set Mine\.personal = True"),
        ({}, MODELS["batch_norm"], r"block\.own_buffers"),
    ],
)
def test_members_that_contradict_training_alone_are_refused(run, members, settings, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, settings, algorithm=declaring(Trait.TRAINS_ALONE, base=Hermit, **members))


class WithMisplacedTraits(Algorithm):
    traits = (Trait.PERSONAL_LAYERS,)


class WithPlainSettings(Algorithm):
    class Settings:
        traits = (Trait.PERSONAL_LAYERS,)


@pytest.mark.parametrize(
    ("algorithm", "settings", "reason"),
    [
        (declaring(Trait.NO_GLOBAL_MODEL), {}, r"has no personal models.*Set Mine\.personal = True"),
        (
            declaring(Trait.CONTROL_VARIATES),
            {"algorithm": {"kind": "fedavg"}, "local": {"kind": "adamw"}},
            "sums gradients",
        ),
        (declaring(Trait.NO_PROXIMAL_TERM), {"local": {"mu": 0.1}}, "no place for a proximal term"),
        (declaring(Trait.ASYNCHRONOUS, asynchronous=True), {}, "ASYNCHRONOUS, which is no trait of an algorithm"),
        (WithMisplacedTraits, {}, r"class Settings\(AlgorithmSettings\)"),
        (WithPlainSettings, {}, r"class Settings\(AlgorithmSettings\)"),
    ],
)
def test_a_trait_that_cannot_take_effect_is_refused(run, algorithm, settings, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, settings, algorithm=algorithm)


class Uniform(Algorithm):
    class Settings(AlgorithmSettings):
        weights: Literal["samples", "uniform"] = setting("How clients are weighed", "uniform")


class Tuned(Algorithm):
    class Settings(FineTuningSettings):
        finetune_steps: Steps | None = setting("Steps of fine-tuning", 5)


@pytest.mark.parametrize(("made", "cure"), [(Uniform, 'weights = "uniform"'), (Tuned, "finetune_steps = 5")])
def test_a_default_that_the_run_would_not_heed_is_refused(run, capsys, made, cure):
    for algorithm in (made, made(made.Settings())):
        with pytest.raises(BadInput, match=rf"Set algorithm\.{cure}"):
            run(BLOBS, algorithm=algorithm)
    named = {"algorithm": {"kind": "python", "factory": f"{__file__}:{made.__name__}"}}
    assert main(["run", *words(BLOBS, named)]) == 2
    assert cure in capsys.readouterr().err


@pytest.mark.parametrize("weights", ["uniform", "samples"])
def test_the_experiment_may_repeat_or_replace_such_a_default(run, weights):
    mine = {"algorithm": {"kind": "python", "factory": f"{__file__}:Uniform", "weights": weights}}
    run(BLOBS, mine, {"rounds": 2}, out="out")
    resumed = run(BLOBS, mine, out="out")
    assert_same_bits(resumed.folder, run(BLOBS, {"algorithm": {"kind": "fedavg", "weights": weights}}).folder)


@pytest.mark.parametrize("shared", [AlgorithmSettings, FineTuningSettings, Ditto.Settings])
def test_borrowed_settings_stay_as_they_are(monkeypatch, shared):
    monkeypatch.setattr(shared, "implied_traits", shared.implied_traits)
    before = shared.all_traits()

    class Borrowing(Algorithm):
        Settings = shared
        server_state = ("mean",)

    assert shared.all_traits() == before
