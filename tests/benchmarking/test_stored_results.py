"""The tasks that come with mpifed, and the results that are stored for one of them."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from data_files import write_cifar, write_idx_set
from helpers import call

import mpifed
from mpifed.benchmarking.entries import STANDARD_METHODS, entries_of
from mpifed.benchmarking.results import beside_stored, results_of, stored_results
from mpifed.benchmarking.standings import standings_of
from mpifed.benchmarking.task import Task
from mpifed.cli.main import main

SMALL = Task.read("fashion_mnist")


def key_of(entry):
    return entry.population, entry.run.case, json.dumps(entry.tuned_settings), entry.run.experiment.seed


def run_entries(task, entries):
    for entry in entries:
        mpifed.run(entry.run.experiment, out=Path("runs", entry.run.name))
    return results_of(task, entries, Path("runs"))


def test_the_stored_rows_are_the_whole_grid_and_each_method_has_had_all_its_trials():
    stored = stored_results(SMALL)
    keys = stored[["population", "method", "settings", "seed"]].itertuples(index=False, name=None)
    assert list(keys) == [key_of(entry) for entry in entries_of(SMALL, STANDARD_METHODS)]
    assert set(stored.groupby(["population", "method"]).settings.nunique()) == {SMALL.rules.trials}


@pytest.mark.slow
def test_todays_code_gives_the_stored_rows(fashion_mnist):
    """The best setting of each method is run again, on the populations and seeds in turn."""
    stored = stored_results(SMALL)
    standings = standings_of(stored)
    methods = stored.method.nunique()
    rows = pd.concat(standings[place % 3 * methods + place].runs.iloc[[place // 3 % 3]] for place in range(methods))
    entries = {key_of(entry): entry for entry in entries_of(SMALL, STANDARD_METHODS, [f"data.path={fashion_mnist}"])}
    chosen = [entries[row.population, row.method, row.settings, row.seed] for row in rows.itertuples()]

    again = run_entries(SMALL, chosen).drop(columns="is_stored")
    pd.testing.assert_frame_equal(again, rows[again.columns].reset_index(drop=True), rtol=1e-5, check_dtype=False)


@pytest.mark.slow
def test_a_users_copy_of_a_standard_method_ties_with_it_in_latex(fashion_mnist):
    (standing,) = (
        one for one in standings_of(stored_results(SMALL)) if (one.population, one.method) == ("spread", "FedAvg")
    )
    settings = "".join(f"{key} = {value}\n" for key, value in standing.settings.items())
    Path("my_copy.toml").write_text(f'algorithm.kind = "fedavg"\nwork.kind = "steps"\n{settings}')
    command = ["benchmark", "my_copy.toml", f"data.path={fashion_mnist}", "--table", "table.tex"]
    assert main(command) == 0

    rows = [line.split(" & ") for line in Path("table.tex").read_text().splitlines()]
    cells = {row[1]: row[2:6] for row in rows if row[0] == "spread"}
    assert cells[r"my\_copy"] == cells["FedAvg"]
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    Path("paper.tex").write_text(document)
    call(["pdflatex", "-halt-on-error", "paper.tex"])


def test_runs_on_other_data_never_stand_beside_the_stored_rows():
    """MNIST's files, for one, have the names of Fashion-MNIST's."""
    write_idx_set("images", ["train", "t10k"], count=400, classes=10)
    Path("mine.toml").write_text('work = { kind = "deadline", seconds = 600, max_steps = 1 }')
    results = run_entries(SMALL, entries_of(SMALL, Path("mine.toml"), ["data.path=images"])[:1])
    with pytest.raises(mpifed.BadInput, match="other data than the stored results"):
        beside_stored(SMALL, results)


def test_the_stored_results_give_a_table_and_a_figure_at_once(capsys):
    assert main(["benchmark", "--measure", "time", "--table", "table.md", "--figure", "figure.svg"]) == 0
    assert "FedCompass" in capsys.readouterr().out and "<svg" in Path("figure.svg").read_text()
    assert Path("table.md").read_text().count("\n|") == 1 + stored_results(SMALL).method.nunique()


@pytest.mark.slow
def test_each_method_starts_on_the_large_task():
    """For one round of tiny batches, and on stand-in images."""
    write_cifar("images", rows=40)
    task = Task.read("cifar10")
    brief = {"stop": {"sim_seconds": 1}, "local": {"batch_size": 2}}
    task = replace(task, populations={"churn": task.populations["churn"] | brief})
    for entry in {one.run.case: one for one in entries_of(task, STANDARD_METHODS, ["data.path=images"])}.values():
        trace = mpifed.run(entry.run.experiment, out=Path("runs", entry.run.name))
        assert trace.status == "finished" and trace.rounds.validation_accuracy.notna().iloc[-1]


def test_about_two_thirds_of_the_churning_devices_are_online_from_the_start():
    clock = {"availability": SMALL.populations["churn"]["clock"]["availability"], "step_seconds": 9}
    experiment = {"rounds": 60, "data": {"clients": 32}, "work": {"kind": "deadline", "seconds": 10}, "clock": clock}
    asked = mpifed.run(experiment, out="run").updates.groupby("round").size()
    assert len(asked) == 60 and asked.between(16, 27).all()
