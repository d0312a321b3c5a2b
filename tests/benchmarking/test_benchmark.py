"""`mpifed benchmark` on a tiny task: its numbers, its choices and its refusals."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli

import mpifed
from mpifed.benchmarking.figure import draw
from mpifed.benchmarking.standings import standings_of
from mpifed.benchmarking.tables import FullTable, MeasureTable
from mpifed.benchmarking.task import Task
from mpifed.cli.main import main

TASK = """
benchmark = { seconds = 50, target = 0.3, trials = 3, seeds = [0, 1], evaluations = 100 }
data.clients = 4
partition.validation_fraction = 0.2
clock = { compute_watts = 2, radio_watts = 1 }

[populations.even]
clock.step_seconds = 1

[populations.uneven]
clock.devices = "devices.csv"
"""
METHOD = """
[cases.mine]
algorithm.kind = "fedavg"
work = { kind = "steps", steps = 3 }
sweep.local.lr = [1e-5, 0.05]
"""
COMMAND = ["benchmark", "methods.toml", "--task", "task/tiny.toml", "--out", "runs", "--quiet"]


@pytest.fixture(autouse=True)
def files():
    Path("task").mkdir()
    Path("task/tiny.toml").write_text(TASK)
    Path("task/devices.csv").write_text("step_seconds\n1\n2\n")
    Path("methods.toml").write_text(METHOD)


def test_the_table_has_the_numbers_of_plain_runs():
    assert main([*COMMAND, "--table", "table.csv", "--figure", "figure.pdf"]) == 0
    table = pd.read_csv("table.csv").set_index("population")
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")

    # A round lasts 3 s or 6 s, so 16 or 8 of them end within 50 s.
    for population, step_seconds, rounds in (("even", [1, 1, 1, 1], 16), ("uneven", [1, 2, 1, 2], 8)):
        experiment = {
            "rounds": rounds,
            "data": {"clients": 4},
            "partition": {"validation_fraction": 0.2},
            "algorithm": {"kind": "fedavg"},
            "work": {"kind": "steps", "steps": 3},
            "local": {"lr": 0.05},
        }
        curves = [mpifed.run(experiment | {"seed": seed}, out=f"{population}{seed}").rounds for seed in (0, 1)]
        finals = [curve.test_accuracy.iloc[-1] for curve in curves]
        rounds_needed = np.mean([curve["round"][curve.test_accuracy >= 0.3].iloc[0] for curve in curves])
        row = table.loc[population]
        assert rounds_needed > 0 and json.loads(row["best setting"]) == {"local.lr": 0.05}
        expected = {
            "accuracy at 50 s": np.mean(finals),
            "accuracy at 50 s sd": np.std(finals, ddof=1),
            "time to 30%": rounds_needed * 3 * max(step_seconds),
            "bytes to 30%": rounds_needed * 4 * 2 * 4 * 610,
            "energy to 30%": rounds_needed * 3 * sum(step_seconds) * 2,
        }
        assert row[list(expected)].tolist() == pytest.approx(list(expected.values()), rel=1e-5)


@pytest.mark.mpi
def test_two_ranks_and_a_resume_give_the_results_of_one():
    assert main([*COMMAND, "--out", "alone"]) == 0
    assert "accuracy" not in cli(*COMMAND, "--stop-after", 3, ranks=2, status=75).stdout
    # Open MPI gives its own children a terminal, and the table must not wrap for that.
    assert cli(*COMMAND, ranks=2, new_interpreter=True).stdout.count("accuracy at 50 s  ") == 1
    assert Path("runs/results.csv").read_text() == Path("alone/results.csv").read_text()


def test_a_method_that_diverges_says_so(capsys):
    Path("methods.toml").write_text("local.lr = 1e38")
    assert main([*COMMAND, "--measure", "accuracy", "--figure", "figure.png"]) == 0
    assert capsys.readouterr().out.splitlines()[2].split() == ["methods", "diverged", "diverged"]


def planted(*settings, method="mine", is_stored=False):
    """Each setting is its rate, and for each seed its validation accuracy, its test accuracy and its time."""
    rows = [
        (population, method, json.dumps({"local.lr": rate}), seed, *scores)
        for population in ("even", "uneven")
        for rate, seeds in settings
        for seed, scores in enumerate(seeds)
    ]
    columns = ["population", "method", "settings", "seed", "validation_accuracy", "accuracy", "time"]
    return pd.DataFrame(rows, columns=columns).assign(bytes=lambda row: row.time, energy=math.nan, is_stored=is_stored)


def test_settings_are_chosen_on_validation_samples_and_by_all_seeds():
    results = planted(
        (1, [(0.5, 0.99, 1), (0.5, 0.99, 1)]),
        (2, [(0.4, 0.3, 10), (0.8, 0.5, 30)]),
        (3, [(0.9, 0.9, 1), (math.nan, math.nan, 1)]),
    )
    table = FullTable(Task.read("task/tiny.toml"), standings_of(results))
    assert table.cells()[0] == [
        *("even", "mine", "40.00% ± 14.14", "20.0 ± 14.1 s", "20 B ± 14.1 B", "not measured", "local.lr=2")
    ]
    assert "†" not in " ".join(table.notes())


def test_the_table_admits_to_a_missed_target_an_edge_and_a_short_search():
    stored = planted(*((rate, [(rate, 0.5, 10), (rate, 0.5, math.nan)]) for rate in (1, 2, 3)), is_stored=True)
    new = planted((1, [(0.6, 0.6, math.nan)] * 2), method="new")
    task = Task.read("task/tiny.toml")
    standings = standings_of(pd.concat([stored, new]))
    table = FullTable(task, standings)
    assert [(row[1], row[3], row[-1]) for row in table.cells()[:2]] == [
        ("new", "not reached", "local.lr=1"),
        ("mine", "1 of 2 got there", "local.lr=3†"),
    ]
    assert table.frame()["time to 30%"].isna().all()
    assert {"new has tried only 1.", "Run here: new. The other rows come with mpifed."} <= set(table.notes())
    assert MeasureTable(task, standings, "accuracy").frame().uneven.tolist() == [0.5, 0.6]

    dots = [line.get_xydata().tolist() for line in draw(task, standings).axes[1].lines if line.get_marker() == "o"]
    assert dots == [[[0.5, 0]], [[0.6, 1]]]


@pytest.mark.parametrize(
    ("methods", "words", "message"),
    [
        ("clock.step_seconds = 0.1", [], "sets clock.step_seconds, which is no choice"),
        ("[cases.a]\nlocal.batch_size = 500", [], "sets local.batch_size"),
        ("[cases.a]\nsweep.local = [{ batch_size = 500 }]", [], "sets local.batch_size"),
        ('[cases."a.b"]\nsweep.seed = [7]', [], "sets seed"),
        ("sweep.model.kind = ['mlp']", [], "sets model.kind"),
        ("rounds = 5", [], "sets rounds"),
        ("sweep.local.lr = [1, 2]\n[cases.a]\nsweep.server.lr = [1, 2]", [], "a in methods.toml tries 4 settings"),
        ("[cases.fedbuff]", [], "as one of the standard methods is"),
        ("sweep = 3", [], "should be a table"),
        ("cases = 3", [], "should be a table"),
        (METHOD + "privacy = {clip_norm = 1, epsilon = 8}", [], "Set privacy.noise_multiplier"),
        (METHOD + 'privacy = {clip_norm = 1, noise_multiplier = 1, correlation = "auto"}', [], "a number of rounds"),
        (METHOD, ["clock.jitter=0"], "takes no clock.jitter from the command line"),
        (METHOD, ["run={eval_every=0}"], "takes no run.eval_every"),
        (METHOD, ["--table", "table.doc"], "its ending gives the format"),
        (METHOD, ["--figure", "figure.tex"], "its ending gives the format"),
        (METHOD, ["--table", "task/devices.csv"], "what the run reads as clock.devices"),
        (METHOD, ["--task", "mnist"], "Choose from cifar10, fashion_mnist"),
        (METHOD, ["--task", "methods.toml"], "[benchmark] has seconds, target"),
    ],
)
def test_an_unfair_or_mistaken_entry_is_refused_before_any_run(methods, words, message, capsys):
    Path("methods.toml").write_text(methods)
    assert main([*COMMAND, *words]) == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()


def test_a_method_without_a_global_model_is_refused_before_any_run(capsys):
    Path("methods.toml").write_text('algorithm.kind = "local"')
    assert main(COMMAND) == 2
    assert "global model" in capsys.readouterr().err and not Path("runs").exists()


def test_a_task_without_validation_samples_is_refused(capsys):
    Path("task/tiny.toml").write_text(TASK.replace("partition.validation_fraction = 0.2", ""))
    assert main(COMMAND) == 2
    assert "validation samples" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"), [(["--task", "cifar10"], "Add --standard"), (["local.lr=1"], "no effect on stored results")]
)
def test_stored_results_take_no_settings_and_may_be_missing(words, message, capsys):
    assert main(["benchmark", *words]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("edit", [("seconds = 50", "seconds = 20"), ("evaluations = 100", "evaluations = 10")])
def test_runs_that_were_scored_under_other_rules_do_not_pass_for_new_ones(edit, capsys):
    coarse = TASK.replace("evaluations = 100", "evaluations = 10")
    before, after = (coarse, coarse.replace(*edit)) if "seconds" in edit[0] else (TASK, coarse)
    Path("task/tiny.toml").write_text(before)
    assert main(COMMAND) == 0
    Path("task/tiny.toml").write_text(after)
    assert main(COMMAND) == 2
    assert "evaluated at other times" in capsys.readouterr().err
    assert main([*COMMAND, "--overwrite"]) == 0


@pytest.mark.parametrize("key", ["seed", "rounds", "stop.sim_seconds", "run.eval_seconds"])
@pytest.mark.parametrize("place", ["data.clients", "clock.step_seconds"], ids=["shared", "in a population"])
def test_a_task_may_not_set_what_its_rules_decide(key, place, capsys):
    Path("task/tiny.toml").write_text(TASK.replace(place, f"{key} = 5\n{place}"))
    assert main(COMMAND) == 2
    assert f"sets {key}, but benchmark." in capsys.readouterr().err


def test_a_method_may_not_set_what_its_task_has_set(capsys):
    Path("task/tiny.toml").write_text("local.lr = 0.1" + TASK)
    assert main(COMMAND) == 2
    assert "sets local.lr" in capsys.readouterr().err


def test_the_figures_ticks_say_what_they_mark():
    results = planted((1, [(0.5, 0.823, 1), (0.5, 0.845, 1)]))
    figure = draw(Task.read("task/tiny.toml"), standings_of(results))
    figure.draw_without_rendering()
    for label in figure.axes[0].get_xticklabels():
        assert float(label.get_text().rstrip("%")) == pytest.approx(100 * label.get_position()[0])


def test_the_untrained_models_score_does_not_pass_for_a_result(capsys):
    """The first round ends before an evaluation is due, and the second after the time is up."""
    Path("task/tiny.toml").write_text(TASK.replace("evaluations = 100", "evaluations = 10"))
    Path("task/devices.csv").write_text("client,time,step_seconds\n0,0,1\n0,2,100\n")
    assert main(COMMAND) == 2
    assert "had not been evaluated" in capsys.readouterr().err
