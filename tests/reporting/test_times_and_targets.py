"""`--at`, `--target` and `--columns`, on traces whose figures are written by hand."""

import json
import math
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import SMALL, run_in
from users_code import blobs

import mpifed
from mpifed import BadInput
from mpifed.cli.main import main
from mpifed.reporting import report
from mpifed.reporting.figures.curves import curve_exhibits
from mpifed.reporting.report import ReportRequest, compare_runs
from mpifed.reporting.table_files import FORMATS

NAN = math.nan


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    run_in(folder, SMALL, {"rounds": 3, "partition": {"validation_fraction": 0.3}, "clock": {"compute_watts": 2.0}})
    return folder / "trace.h5"


@pytest.fixture
def plant(template):
    """Writes a run of three rounds. Each round sends 1,000 bytes and spends 5 J, all by its first client."""

    def write(seed=0, lr=0.1, status="finished", task=None, sim_time=(0, 10, 20, 30), keys=(), **columns):
        folder = Path("-".join([f"runs/{lr}-{seed}", *map(str, dict(keys).values())]))
        folder.mkdir(parents=True, exist_ok=True)
        with h5py.File(shutil.copy(template, folder), "r+") as file:
            config = json.loads(file.attrs["config"])
            config["seed"] = seed
            config["local"]["lr"] = lr
            config["model"]["task"] = task or config["model"]["task"]
            for key, value in dict(keys).items():
                section, name = key.split(".")
                config[section][name] = value
            file.attrs.update(config=json.dumps(config), status=status)
            for name, values in (columns | {"sim_time": sim_time}).items():
                file[f"rounds/{name}"][:] = values
            is_first = file["updates/client"][:] == 0
            for name, cost in {"bytes_up": 400, "bytes_down": 600, "joules": 5}.items():
                file[f"updates/{name}"][:] = cost * is_first

    return write


def table_of(**options):
    table, _ = compare_runs(ReportRequest([Path("runs")], **options))
    return table


@pytest.mark.parametrize(
    ("at", "accuracy", "scored_at", "energy"),
    [(0, 0.15, 0, 0), (19.99, 0.35, 11, 5), (20, 0.45, 16, 7.5), (25, 0.45, 16, 7.5), (30, 0.6, 21, 10)],
)
def test_a_score_at_a_time_is_the_last_that_was_known(plant, at, accuracy, scored_at, energy):
    plant(0, test_accuracy=[0.1, 0.3, 0.5, 0.8])
    plant(1, test_accuracy=[0.2, 0.4, NAN, 0.9], validation_accuracy=[0, 0, NAN, 0], sim_time=[0, 12, 25, 31])
    row = table_of(at=at).frame().iloc[0]
    assert row[[f"accuracy at {at} s", "scored at", "energy"]].tolist() == pytest.approx([accuracy, scored_at, energy])


def test_the_untrained_model_never_stands_for_a_trained_one(plant):
    plant(test_accuracy=[0.1, NAN, NAN, 0.8])
    with pytest.raises(BadInput, match="had not been evaluated since it began to train"):
        table_of(at=29)


def test_a_round_that_ends_on_time_but_for_rounding_counts(plant):
    plant(0, test_accuracy=[0, 0, 0, 0.5], sim_time=[0, 0.1, 0.2, 0.1 + 0.2])
    plant(1, test_accuracy=[0, 0, 0, 0.7], sim_time=[0, 0.1, 0.2, 0.7 - 0.4])
    assert table_of(at=0.3).frame()["accuracy at 0.3 s"][0] == pytest.approx(0.6)


def test_nothing_that_came_later_changes_a_report_at_a_time(plant):
    tables = []
    for late, status in ((0.0, "finished"), (1.0, "diverged")):
        plant(lr=0.1, status=status, test_accuracy=[0, 0.6, 0.3, late], validation_accuracy=[0, 0.2, 0.1, late])
        plant(lr=0.2, status=status, test_accuracy=[0, 0.4, 0.5, late], validation_accuracy=[0, 0.3, 0.2, late / 2])
        with h5py.File("runs/0.2-0/trace.h5", "r+") as file:
            file["clients/test_accuracy"][:] = late
            file["updates/coefficient"][-1] = 9 * late
        table = table_of(at=25, tuned=True, target=0.9)
        tables.append([write(table) for write in FORMATS.values()])
    assert tables[0] == tables[1]
    assert table.cells()[0][:5] == ["lr=0.2", "1", "50.00%", "20 s", "40.00%"]
    assert table.cells()[0][-1] == "not by then"


@pytest.mark.parametrize("status", ["finished", "stopped", "diverged"])
def test_a_seed_that_ends_early_leaves_its_series_no_mean(plant, status):
    plant(0, lr=0.1, test_accuracy=0.9, validation_accuracy=0.9)
    plant(1, lr=0.1, test_accuracy=0.9, validation_accuracy=0.9, sim_time=[0, 1, 2, 3], status=status)
    plant(0, lr=0.2, test_accuracy=0.5, validation_accuracy=0.5)
    table = table_of(at=20, columns=["accuracy"])
    assert table.cells()[0][1].endswith("(1 of 2 ended earlier)")
    assert [row[2] for row in table.cells()] == ["-", "50.00%"]
    assert table.frame()["ended earlier"].tolist() == [1, 0]
    assert "cannot be the best: lr=0.1." in " ".join(table_of(at=20, tuned=True).notes())


def test_a_setting_does_not_win_by_lacking_a_hard_seed(plant):
    plant(0, lr=0.1, test_accuracy=0.5, validation_accuracy=0.5)
    plant(1, lr=0.1, test_accuracy=0.8, validation_accuracy=0.8)
    plant(1, lr=0.2, test_accuracy=0.7, validation_accuracy=0.7)
    table = table_of(tuned=True)
    assert [row[:2] for row in table.cells()] == [["lr=0.1", "2"]]
    assert "The settings of fednova have different seeds" in " ".join(table.notes())
    plant(0, lr=0.2, test_accuracy=0.7, validation_accuracy=0.7)
    table = table_of(tuned=True)
    assert table.cells()[0][0] == "lr=0.2" and "different seeds" not in " ".join(table.notes())


@pytest.mark.parametrize("status", ["stopped", "running"])
def test_a_setting_does_not_lose_while_it_is_unfinished(plant, status):
    plant(lr=0.1, test_accuracy=0.5, validation_accuracy=0.5)
    plant(lr=0.2, test_accuracy=0.4, validation_accuracy=0.4, status=status)
    with pytest.raises(BadInput, match=r"lr=0\.2 is unfinished, and may yet be the best"):
        table_of(tuned=True)
    assert table_of(tuned=True, at=20).cells()[0][0] == "lr=0.1"
    plant(lr=0.2, test_accuracy=0.6, validation_accuracy=0.6, status=status)
    assert [row[:2] for row in table_of(tuned=True).cells()] == [["lr=0.2", f"1 (1 {status})"]]


def test_where_no_setting_can_be_chosen_none_passes_for_the_best(plant):
    for lr in (0.1, 0.2):
        plant(0, lr=lr, test_accuracy=lr, validation_accuracy=lr)
        plant(1, lr=lr, status="diverged")
    table = table_of(tuned=True)
    notes = " ".join(table.notes())
    assert [row[0] for row in table.cells()] == ["lr=0.1", "lr=0.2"]
    assert "so all are shown: lr=0.1, lr=0.2." in notes and "edge" not in notes


@pytest.mark.parametrize(
    ("key", "values", "labels"),
    [
        ("data.seed", [0, 1], ["data.seed=0", "data.seed=1"]),
        ("partition.test_fraction", [0.1, 0.2], ["test_fraction=0.1", "test_fraction=0.2"]),
        ("clock.dropout", [0.1, 0.2], ["dropout=0.1", "dropout=0.2"]),
        ("privacy.epsilon", [1, 8], ["epsilon=1", "epsilon=8"]),
        ("stop.epsilon", [1, 8], ["epsilon=1", "epsilon=8"]),
        ("algorithm.factory", ["mine.py:A", "mine.py:B"], ["mine.py:A", "mine.py:B"]),
    ],
)
def test_tuning_chooses_neither_the_problem_nor_the_method(plant, key, values, labels):
    for ease, value in enumerate(values):
        for lr in (0.1, 0.2):
            plant(lr=lr, keys={key: value}, test_accuracy=0.5, validation_accuracy=lr + ease / 2)
    names = [row[0] for row in table_of(tuned=True).cells()]
    assert len(names) == 2 and all(
        "lr=0.2" in name and label in name for name, label in zip(names, labels, strict=True)
    )
    assert ("Best settings" in " ".join(table_of().notes())) == key.startswith("algorithm")


@pytest.mark.parametrize(("key", "values"), [("data.normalize", ["none", "features"]), ("clock.real_time", [0, 0.5])])
def test_some_keys_of_those_sections_leave_the_problem_as_it_is(plant, key, values):
    for score, value in zip((0.5, 0.6), values, strict=True):
        plant(keys={key: value}, test_accuracy=score, validation_accuracy=score)
    assert table_of(tuned=True, columns=["accuracy"]).frame()["final accuracy"].tolist() == [0.6]


def test_other_data_at_the_same_path_is_another_problem(run):
    settings = {"rounds": 1, "data": {"kind": "npz", "path": "data.npz"}, "partition": {"validation_fraction": 0.3}}
    for scale in (1.0, 2.0):
        np.savez("data.npz", **blobs(scale=scale))
        run(settings, {"local": {"lr": scale / 10}}, out=f"runs/{scale}")
    assert len(table_of(tuned=True).cells()) == 2


def test_so_is_other_data_that_has_no_path():
    settings = {"rounds": 1, "partition": {"validation_fraction": 0.3}}
    for scale in (1.0, 2.0):
        mpifed.run(settings | {"local": {"lr": scale / 10}}, data=blobs(scale=scale), out=f"runs/{scale}")
    assert len(table_of(tuned=True).cells()) == 2
    mpifed.run(settings | {"local": {"lr": 0.3}}, data=blobs(scale=2.0), out="runs/rival")
    assert len(table_of(tuned=True).cells()) == 2


def test_nothing_is_chosen_before_a_round_has_ended(plant):
    for lr in (0.1, 0.2):
        plant(lr=lr, test_accuracy=0.5, validation_accuracy=0.5)
    assert len(table_of(tuned=True, at=5).cells()) == 2
    plant(lr=0.3, test_accuracy=0.6, validation_accuracy=0.6, sim_time=[0, 2, 4, 6])
    assert [row[0] for row in table_of(tuned=True, at=5).cells()] == ["lr=0.3"]


def test_a_method_does_not_win_because_one_of_its_settings_lacks_a_hard_seed(plant):
    for lr, scores in {0.1: {0: 0.5, 1: 0.8}, 0.2: {1: 0.7}, 0.3: {0: 0.6, 1: 0.9}}.items():
        for seed, score in scores.items():
            plant(seed, lr=lr, test_accuracy=score, validation_accuracy=score)
            with h5py.File(f"runs/{lr}-{seed}/trace.h5", "r+") as file:
                file.attrs["case"] = "whole" if lr == 0.3 else "uneven"
    winners = table_of().comparison.best_of_each_family()
    assert [line.series.family for line in winners] == ["whole", "uneven"]


@pytest.mark.parametrize(
    ("target", "worded", "cells"),
    [
        (0.5, "test accuracy at least 50%", ["1.50 ± 0.71", "15.0 ± 7.1 s", "1.5 kB ± 707 B", "7.50 ± 3.54 J"]),
        ("loss=0.5", "test loss at most 0.5", ["2.50 ± 0.71", "25.0 ± 7.1 s", "2.5 kB ± 707 B", "12.5 ± 3.5 J"]),
        ("perplexity=3", "test perplexity at most 3", ["1.00 ± 0.00", "10.0 ± 0.0 s", "1 kB ± 0 B", "5.00 ± 0.00 J"]),
        ("loss=0.3", "test loss at most 0.3", ["only 1 of 2 got there"] * 4),
    ],
)
def test_the_costs_to_each_kind_of_target(plant, target, worded, cells):
    plant(0, task="tokens", test_accuracy=[0, 0.5, 0.4, 0.9], test_loss=[2, 1, 0.5, 0.25])
    plant(1, task="tokens", test_accuracy=[0, 0.4, 0.6, 0.9], test_loss=[2, 1, 0.6, 0.4])
    table = table_of(target=target)
    assert table.cells()[0][-4:] == cells
    assert all(worded in write(table) for write in FORMATS.values())
    assert cells[1] in FORMATS[".md"](table) and cells[1].replace("±", r"$\pm$") in FORMATS[".tex"](table)


def test_the_target_is_drawn_in_the_figures_of_its_score_alone(plant):
    plant()
    levels = {
        exhibit.name: [line.get_ydata()[0] for panel in exhibit.figure.axes for line in panel.lines[1:]]
        for exhibit in curve_exhibits(table_of(target="loss=0.5").comparison)
    }
    assert {name: found for name, found in levels.items() if found} == {"loss": [0.5, 0.5]}


def test_chosen_columns_from_the_command_line_and_from_python(plant, monkeypatch):
    monkeypatch.setattr(report, "write_page", lambda *_: None)  # its figures take seconds
    plant(test_accuracy=[0, 0.5, 0.6, 0.9], test_loss=[2, 1, 0.5, 0.25])
    flags = ["--at", "25", "--target", "loss=1", "--columns", "time_to_target,loss,final accuracy,bytes,rounds"]
    assert main(["report", "runs", *flags, "--table", "command.md"]) == 0
    columns = ["seeds", "time to target", "loss", "accuracy at 25 s", "bytes", "rounds"]
    mpifed.report("runs", at=25, target="loss=1", columns=columns, table="python.md")
    assert Path("command.md").read_text() == Path("python.md").read_text()
    header, _, row, *_ = Path("python.md").read_text().splitlines()
    assert header == "| series | seeds | time to target | loss at 25 s | accuracy at 25 s | bytes | rounds |"
    assert row == "| fednova | 1 | 10 s | 0.5000 | 60.00% | 2 kB | 2 |"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": 80}, "which is no accuracy"),
        ({"target": "error=0.1"}, "name it as in accuracy=0.8"),
        ({"target": "loss<1"}, "name it as in accuracy=0.8"),
        ({"target": "loss=nan"}, "which is no loss"),
        ({"target": "perplexity=20"}, "none of these runs has measured"),
        ({"at": -1}, "Give a simulated time"),
        ({"at": 31}, "further than 30 simulated seconds"),
        ({"columns": ["time_to_target"]}, "Choose from accuracy, best_accuracy.* need target="),
        ({"columns": ["accuracy at 5 s"], "at": 10}, "does not have"),
    ],
)
def test_refusals(plant, options, message):
    plant()
    with pytest.raises(BadInput, match=message):
        table_of(**options)
