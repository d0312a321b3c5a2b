"""Tables for a paper."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from cases import BLOBS
from helpers import SMALL, call, require
from users_code import blobs

import mpifed
from mpifed import BadInput
from mpifed.cli.main import main
from mpifed.reporting.report import ReportRequest, compare_runs
from mpifed.reporting.rounding import rounded
from mpifed.reporting.series import load_series
from mpifed.reporting.table_files import FORMATS

AWKWARD = ["50%_a&b", "=1+1", "[x] {y}|<z> #$^~\\ é 数"]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    grid = {"seed": [0, 1, 2], "local.lr": [0.001, 0.2]}
    settings = {
        **{key: value for key, value in BLOBS.items() if key != "data"},
        "partition": {"validation_fraction": 0.3, "unseen_fraction": 0.1},
        "clock": {"compute_watts": 2.0},
        "model": {"metrics": {"margin": lambda outputs, targets: outputs.abs().mean()}},
    }
    mpifed.sweep(
        settings | {"sweep": grid, "cases": {name: {} for name in AWKWARD}}, data=blobs(sizes=[9] * 24), out=folder
    )
    return folder


def test_the_tables_figures_are_those_of_the_traces(swept):
    table = mpifed.report(swept, tuned=True, target=0.5, table="table.csv", out="page.html")
    rounds, clients = (mpifed.read_runs(swept, name).query("case == '=1+1'") for name in ("rounds", "clients"))
    rate = rounds.groupby(["local.lr", "seed"]).validation_accuracy.max().groupby("local.lr").mean().idxmax()
    finals = rounds[(rounds["local.lr"] == rate) & (rounds["round"] == 4)]
    clients = clients[clients["local.lr"] == rate]
    worst = clients.groupby("seed").test_accuracy.apply(lambda values: values.nsmallest(3).mean())
    expected = {
        "final accuracy": finals.test_accuracy,
        "worst tenth": worst,
        "unseen accuracy": finals.unseen_accuracy,
        "metric margin": finals.metric_margin,
    }
    row = table.set_index("series").loc[f"=1+1, lr={rate}"]
    assert len(table) == 3 and row.seeds == 3 and row.energy > 0
    for name, values in expected.items():
        assert (row[name], row[f"{name} sd"]) == pytest.approx((values.mean(), values.std()))
    with Path("table.csv").open() as file:
        saved = {line["series"]: line for line in csv.DictReader(file)}
    assert float(saved[f"'=1+1, lr={rate}"]["final accuracy"]) == pytest.approx(row["final accuracy"], rel=1e-5)


def test_the_table_compiles_and_its_names_stay_text(swept):
    require(shutil.which("pdflatex") and shutil.which("pdftotext"), "needs pdflatex with booktabs, and pdftotext")
    table, _ = compare_runs(ReportRequest([swept], target=0.5))
    Path("table.tex").write_text(FORMATS[".tex"](table))
    preamble = r"\documentclass{article}\usepackage{booktabs}\pdfpagewidth=60cm"
    Path("paper.tex").write_text(preamble + r"\begin{document}\input{table}\end{document}")
    call(["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"])
    text = call(["pdftotext", "-layout", "paper.pdf", "-"]).stdout
    assert "50% a&b" in text.replace("_", " ") and "=1+1" in text and "[x] {y}|<z> #$" in text and "U+6570" in text
    rows = [line for line in FORMATS[".md"](table).splitlines() if line.startswith("|")]
    assert len(rows) == 8 and len({line.replace("\\|", "").count("|") for line in rows}) == 1


def test_nothing_for_a_paper_is_chosen_on_the_test_set(run):
    for rate in (0.01, 0.1):
        run(SMALL, {"local": {"lr": rate}}, out=f"runs/{rate}")
    with pytest.raises(BadInput, match=r"tuned=True chooses on validation samples.*partition\.validation_fraction"):
        mpifed.report("runs", tuned=True)
    with pytest.raises(BadInput, match=r"\.tex, \.csv, \.md"):
        mpifed.report("runs", table="table.xlsx")
    assert main(["report", "runs", "--table", "table.md"]) == 0
    text = Path("table.md").read_text()
    assert "final accuracy" in text and "best" not in text.lower() and "*" not in text


def test_numbers_are_rounded_as_a_person_would():
    assert [rounded(value) for value in (29 / 3, 10, 123456.7, 0.012345, 0)] == ["9.67", "10", "123,457", "0.0123", "0"]


def test_a_moved_data_folder_splits_no_series_and_other_data_does(run):
    for seed, (file, scale) in enumerate({"here.npz": 1.0, "there.npz": 1.0, "other.npz": 2.0}.items()):
        np.savez(file, **blobs(scale=scale))
        run({"rounds": 1, "seed": seed, "data": {"kind": "npz", "path": file}}, out=f"runs/{seed}")
    assert [len(series.runs) for series in load_series([Path("runs")])[0]] == [2, 1]
