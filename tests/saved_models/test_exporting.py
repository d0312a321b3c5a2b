"""What an export holds, and when it is refused because it would not give the run's model."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest
import stateful_models
import tiny_transformers
import torch
from export_cases import DITTO, KeepingDitto, samples, users_model
from helpers import require

import mpifed
from mpifed.cli.main import main

OWN = users_model("classification")
Q_PROJ = {"targets": ["q_proj"]}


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
    assert main([*command, "second.pt"]) == 2
    assert "code has changed" in capsys.readouterr().err


def test_a_run_of_another_seed_starts_from_the_drawn_base_too(run):
    data = samples((5,), "classification")
    settings = {"rounds": 1, "model": OWN | {"send": "trainable"}}
    first = run(settings, data=data)
    second = run(settings, {"seed": 1, "model": {"init": str(first.folder)}}, data=data)
    assert second.rounds.test_loss[0] == first.rounds.test_loss[1]


def test_a_start_on_another_large_drawn_base_is_refused(run):
    model = users_model("classification", width=300) | {"send": "trainable"}
    data = samples((1000,), "classification")
    settings = {"rounds": 1, "model": model}
    init = {"model": {"init": str(run(settings, data=data).folder)}}
    run(settings, init, data=data)
    with pytest.raises(mpifed.BadInput, match="drawn with seed = 0"):
        run(settings, init, {"seed": 1}, data=data)


def test_an_export_that_would_lack_a_trained_buffer_is_refused(run, capsys):
    model = partial(stateful_models.Centring, holder="not persistent")
    result = run({"rounds": 1}, data=samples((5,), "classification"), model=model)
    assert main(["export", str(result.folder), "--model", "model.pt"]) == 2
    assert "buffer centre" in capsys.readouterr().err
    assert not Path("model.pt").exists()


@pytest.mark.parametrize("holder", ["attribute", "unsaved buffer", "list", "unregistered layer", "first call"])
def test_a_random_tensor_outside_the_state_dict_is_never_lost(run, capsys, holder):
    given = {"data": samples((5,), "classification"), "model": partial(stateful_models.RandomFeatures, holder=holder)}
    first = run({"rounds": 1}, **given)
    assert main(["export", str(first.folder), "--model", "model.pt"]) == 2
    assert "its matrix, which" in capsys.readouterr().err
    assert not Path("model.pt").exists()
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
