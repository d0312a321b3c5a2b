"""`mpifed sweep`: which runs a file makes, and how they go on."""

import json
import os
from pathlib import Path

import pytest
from helpers import SMALL, contents, words

from mpifed.cli.main import main
from mpifed.experiment.sweep import read_sweep

GRID = """
[sweep]
seed = [0, 1]
[cases.slow]
seed = 7
local.lr = 0.001
[cases."../wild"]
local.mu = 0.5
sweep = { "local.lr" = [0.1, 1e30], local.mu = [0.0] }
"""


def write_grid(text=GRID):
    Path("grid.toml").write_text("\n".join(words(SMALL, {"local": {"lr": 0.5}})) + text)
    return Path("grid.toml")


def test_the_command_line_beats_the_grid_the_case_and_the_base():
    found = {
        (run.case, run.experiment.seed, run.experiment.local.lr, run.experiment.local.mu)
        for run in read_sweep(write_grid())
    }
    assert found == {
        (case, seed, lr, 0) for seed in (0, 1) for case, lr in (("slow", 0.001), ("../wild", 0.1), ("../wild", 1e30))
    }
    assert [run.experiment.local.lr for run in read_sweep(write_grid(), ["local.lr=3"])] == [3] * 4


@pytest.mark.parametrize("word", ["local.lr=0.1", "local={lr=0.1}"])
def test_fixing_a_swept_key_picks_the_runs_that_the_file_would_make(word):
    file = write_grid("\n[sweep]\nseed = [0, 1]\nlocal.lr = [0.1, 0.2]")
    whole = {run.name: run.experiment for run in read_sweep(file)}
    picked = {run.name: run.experiment for run in read_sweep(file, [word])}
    assert len(picked) == 2 and all(whole[name] == experiment for name, experiment in picked.items())


def test_plan_takes_one_run_of_a_sweep(capsys):
    assert main(["plan", str(write_grid("\n[sweep]\nrounds = [4, 7]")), "--index", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rounds"] == 7


def test_a_sweep_goes_on_past_divergence_and_skips_what_is_done(capsys):
    assert main(["sweep", str(write_grid()), "--stop-after", "1"]) == 75
    assert main(["sweep", "grid.toml"]) == 0
    assert "4 finished, 2 diverged" in capsys.readouterr().out
    before = {folder: contents(folder) for folder in Path("runs/grid").iterdir()}
    assert len(before) == 6 and os.listdir("runs") == ["grid"]  # noqa: PTH208
    assert main(["sweep", str(write_grid(GRID.replace("[0, 1]", "[2, 0, 1]")))]) == 0
    assert before == {folder: contents(folder) for folder in before} and len(list(Path("runs/grid").iterdir())) == 9


def test_every_run_is_checked_before_the_first_starts(capsys):
    assert main(["sweep", str(write_grid('\n[sweep]\nmodel.kind = ["linear", "lenet"]'))]) == 2
    assert "Run model.kind=lenet: lenet needs images" in capsys.readouterr().err and not Path("runs").exists()
