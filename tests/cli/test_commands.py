"""The commands: their refusals, their files, and their overrides."""

import json
import os
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from cases import BLOBS, EVERY_CASE
from helpers import SMALL, call, cli, contents, layered, own, words

import mpifed
from mpifed.cli.main import main
from mpifed.experiment.loading import draft_from


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("run local.lrr=1", "local.lrr is not a known key. Did you mean local.lr?"),
        ("run lr=1", "Did you mean local.lr or server.lr?"),
        ("run local.epochs=2", "local.epochs is not a known key. Did you mean work.epochs?"),
        ("run model.loss=torch.nn:CrossEntropyLoss", "Name a function"),
        ("run model.loss=torch.nn.functional:binary_cross_entropy_with_logits", 'model.task = "regression"'),
        ("plan --index 0", "Give --index I with a sweep file"),
        ("run run.seed=2", "Put seed above the file's first [section]"),
        ("run local.lr=fast", "local.lr is 'fast', but should be a valid number"),
        ("run local.lr=-1", "local.lr is -1, but should be greater than 0"),
        ("run local.lr=nan", "local.lr is nan"),
        ("run rounds=1.5", "rounds is 1.5"),
        ("run algorithm.kind=fednov", "Did you mean fednova?"),
        ("run algorithm.lam=1", "means nothing when algorithm.kind is fednova"),
        ("run work.kind=deadline", "work.seconds is required"),
        ("run clock.step_seconds.kind=pareto", "clock.step_seconds.scale is required"),
        ("run data.clients=99999999999", "less than or equal to 10000000"),
        ("run missing.toml", "missing.toml does not exist"),
        ("run data.kind=csv data.path=missing.csv", "missing.csv does not exist"),
        ("run model.kind=python model.factory=missing.py:net", "missing.py does not exist"),
        ("run --walltime soon", "--walltime is 'soon'"),
        ("run --stop-after 0", "whole number from 1"),
        ("run --verbose", "does not take --verbose"),
        ("report missing", "missing does not exist"),
        ("export . --table round", "Did you mean rounds?"),
        ("sweep", "needs a file"),
        pytest.param(
            "run run.device=cuda",
            "sees no GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(capsys, command, reason):
    assert main(command.split()) == 2
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 1 and reason in lines[0]
    assert not os.listdir()  # noqa: PTH208


def test_help_and_typos_do_not_wait_for_torch():
    script = "import sys; from mpifed.cli.main import main; main(['run', 'x=1']); print('torch' in sys.modules)"
    assert call([sys.executable, "-c", script]).stdout == "False\n"


def test_init_writes_a_file_that_runs_and_never_replaces_one(capsys):
    assert main(["init"]) == 0
    assert main(["run", "experiment.toml", "--stop-after", "1", "rounds=2"]) == 75
    assert main(["run", "experiment.toml", "rounds=2"]) == 0
    assert "round 2/2  train_loss" in capsys.readouterr().out
    assert mpifed.read_trace("runs/experiment").status == "finished"
    assert main(["init"]) == 2


def test_overwrite_removes_only_its_own_files_and_only_for_a_good_experiment():
    main(["run", *words(SMALL), "--out", "."])
    Path("notes.h5").write_text("mine")
    before = contents(".")
    assert main(["run", "model.kind=lenet", "--out", ".", "--overwrite"]) == 2 and contents(".") == before
    assert main(["run", *words(SMALL), "seed=5", "--out", ".", "--overwrite"]) == 0
    assert mpifed.read_trace(".").config["seed"] == 5 and Path("notes.h5").read_text() == "mine"


@pytest.mark.parametrize(("command", "told"), [("run", "wrote nothing"), ("sweep", "Repeat it with --overwrite")])
def test_a_stop_before_overwriting_does_not_pass_the_old_run_off_as_resumable(capsys, command, told):
    grid = ["sweep.seed = [0]"] if command == "sweep" else []
    Path("a.toml").write_text("\n".join(words(SMALL) + grid))
    assert main([command, "a.toml"]) == 0
    folder = next(Path().rglob("trace.h5")).parent
    before = contents(folder)
    stopping = ["data.kind=python", f"data.factory={own('terminated')}"]
    assert main([command, "a.toml", *stopping, "--overwrite"]) == 75 and contents(folder) == before
    said = "".join(capsys.readouterr())
    assert told in said and "resumes" not in said


def test_a_new_kind_drops_foreign_keys_and_paths_follow_their_source(monkeypatch, tmp_path):
    monkeypatch.setenv("PLACE", "there")
    Path("jobs").mkdir()
    Path("jobs/a.toml").write_text('algorithm = { tau_eff = 2, weights = "uniform" }\nclock.devices = "$PLACE/d.csv"')
    draft = draft_from(Path("jobs/a.toml"), ["algorithm.kind=fedavg", "clock.availability=a.csv", "local.lr=1e-2"])
    experiment = draft.finish()
    assert draft.notes == ["algorithm.kind = fedavg drops algorithm.tau_eff."]
    assert experiment.algorithm.weights == "uniform"
    assert experiment.clock.devices == f"{tmp_path}/jobs/there/d.csv"
    assert experiment.clock.availability == f"{tmp_path}/a.csv"


@pytest.mark.mpi
def test_doctor():
    assert "starts one world of 2 ranks" in cli("doctor").stdout
    Path("file").touch()
    assert "Point MPIFED_CACHE elsewhere" in cli("doctor", status=1, MPIFED_CACHE="file/cache").stdout


def test_prepare(capsys):
    assert main(["prepare", "data.clients=2", "data.seed=5"]) == 0
    assert Path(capsys.readouterr().out.split()[-1], "x.npy").exists()


def test_an_experiment_survives_its_own_json():
    experiment = mpifed.Experiment(
        **tomllib.loads(Path(mpifed.__file__).with_name("experiment").joinpath("template.toml").read_text())
    )
    assert mpifed.Experiment(**json.loads(experiment.as_json())) == experiment
    for case in EVERY_CASE.values():
        experiment = layered(BLOBS, case)
        assert mpifed.Experiment(**json.loads(experiment.as_json())) == experiment
