"""No run, export or report replaces a file that a run reads."""

import shutil
from pathlib import Path

import pytest
from helpers import SMALL, contents
from plugin_files import OWN, write_plugins

import mpifed
from mpifed import BadInput
from mpifed.cli.main import main


@pytest.fixture(autouse=True)
def plugins(in_scratch_folder):
    write_plugins()


@pytest.mark.parametrize("start", ["out", "out/checkpoint.h5", "out/checkpoint.previous.h5", "link.h5"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_run_never_replaces_its_starting_weights(run, start, overwrite):
    run(SMALL, out="out")
    Path("link.h5").symlink_to("out/checkpoint.h5")
    before = contents("out")
    with pytest.raises(BadInput, match=r"model\.init reads .* Choose another out=") as refusal:
        run(SMALL, {"model": {"init": start}}, out="out", overwrite=overwrite)
    assert contents("out") == before and "overwrite" not in str(refusal.value).partition("replace")[2]


def test_overwriting_keeps_the_other_files_in_the_folder(run):
    write_plugins(Path("out"))
    settings = (SMALL, OWN, {"algorithm": {"factory": "out/mine.py:Part"}})
    run(*settings, out="out")
    run(*settings, out="out", overwrite=True)
    write_plugins(Path("out/checkpoint.parts"))
    with pytest.raises(BadInput, match=r"algorithm\.factory reads"):
        run(*settings, {"algorithm": {"factory": "out/checkpoint.parts/mine.py:Part"}}, out="out", overwrite=True)
    assert Path("out/mine.py").exists() and Path("out/checkpoint.parts/mine.py").exists()


def test_a_sweep_never_replaces_what_another_of_its_runs_reads():
    mpifed.sweep(SMALL | {"cases": {"first": {}}}, out="out")
    chained = SMALL | {"cases": {"first": {}, "second": {"model": {"init": "out/first"}}}}
    mpifed.sweep(chained, out="out")
    before = contents("out/first")
    for settings, overwrite in ((chained, True), (chained | {"rounds": 5}, False)):
        with pytest.raises(BadInput, match=r"Run first: model\.init reads"):
            mpifed.sweep(settings, out="out", overwrite=overwrite)
    assert contents("out/first") == before


def test_exports_and_reports_never_replace_an_input(run, capsys):
    Path("rows.csv").write_text("a,label\n" + "".join(f"{row % 5}.5,{row % 2}\n" for row in range(40)))
    Path("devices.csv").write_text("step_seconds\n1\n")
    Path("experiment.toml").write_text("rounds = 1\n")
    table = {"rounds": 1, "data": {"kind": "csv", "path": "rows.csv"}, "partition": {"clients": 2}}
    run(table, out="first")
    assert main(["export", "first", "--model", "start.pt"]) == 0
    run(table, OWN, {"model": {"init": "start.pt"}, "clock": {"devices": "devices.csv"}}, out="out")
    shutil.rmtree("first")
    before = contents(".")
    for file in ("rows.csv", "devices.csv", "start.pt", "mine.py", "gains.py", "experiment.toml", "out/trace.h5"):
        writers = [("export", "--model"), ("report", "--out")]
        if file.endswith(".csv"):
            writers.append(("report", "--table"))
        for command, flag in writers:
            assert main([command, "out", flag, file]) == 2
            assert f"{flag} would replace {file}" in capsys.readouterr().err
    assert contents(".") == before
    assert main(["export", "out", "--model", "last.pt"]) == main(["export", "out", "--model", "last.pt"]) == 0
