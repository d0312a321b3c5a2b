"""The files in jobs/ and analysis/ in shortened form, published figures, and installing."""

import itertools
import json
import pickle
import re
import runpy
import shutil
import sys
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np
import pytest
from data_files import write_cifar, write_idx_set
from helpers import BIN, ROOT, call, cli, require, run_script

import mpifed
from mpifed.cli.main import main
from mpifed.experiment.loading import read_toml
from mpifed.experiment.sweep import read_sweep

JOBS, ANALYSIS = ROOT / "jobs", ROOT / "analysis"
CELLS = {"ablations": 7, "compressors": 7, "equal_time": 24, "fednova_table": 12, "niid_bench": 17, "privacy": 6}
CELLS |= {"pfedme_mnist": 10, "pfedme_settings": 29, "pfedme_synthetic": 10, "robust": 8, "sensitivity": 48}
CELLS |= {"solvers": 17, "solvers_lenet": 2, "synthetic": 9, "fednova_vgg": 4}
"""The accuracies in each study's tables."""


@pytest.mark.slow
@pytest.mark.parametrize("study", sorted((JOBS / "studies").glob("*.toml")), ids=lambda file: file.stem)
def test_studies(study):
    """For two rounds of one seed, and on a few stand-in images."""
    shortened = ["rounds=2", "seed=0"]
    if "mnist" in read_toml(study)["data"]["kind"]:
        clients = read_toml(study)["partition"].get("clients", 0)
        write_idx_set("images", ["train", "t10k"], count=max(400, 4 * clients), classes=10)
        shortened.append("data.path=images")
    elif read_toml(study)["data"]["kind"] == "cifar10":
        write_cifar("images", rows=40)
        shortened.append("data.path=images")
    run_at_the_ends_of_each_grid_of_rates(study, shortened)
    rates, distances = plant_accuracies(Path("runs", study.stem))
    table = run_script(script := ANALYSIS / f"studies/{study.stem}.py", f"runs/{study.stem}", *shortened).stdout
    assert run_script(script, f"runs/{study.stem}/results.csv").stdout == table
    if study.stem == "fednova_vgg":  # Its server rate is for the real images' split.
        assert "FedAvg at a step that is not FedNova's" in table and "at FedNova's step" not in table
    if study.stem == "quadratics":
        rows = [line.split(" | ")[1:4] for line in table.splitlines() if line.startswith("| Fed")]
        assert len(rows) == 3 and {cell for row in rows for cell in row} == distances
        return
    accuracies, cells = set(), [line.split("|")[2:] for line in table.splitlines()]
    for cell in itertools.chain(*cells):
        if found := re.fullmatch(r" (\d\d\.\d)(?: \[1\].*| \(([\d.e-]+).*| )", cell):
            accuracies.add(found[1])
            assert found[2] in (None, rates.get(found[1])), cell
    assert len(accuracies & rates.keys()) >= CELLS[study.stem] and "not run" not in table


@pytest.mark.slow
def test_the_figures_that_the_studies_quote_of_their_splits():
    printed = run_script(ANALYSIS / "studies/splits.py").stdout
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("studies_*.md"))
    for figure in ("0.49 ± 0.03", " 0.45,", "0.54 and 0.52", "27,412", "82.6%"):
        assert figure in printed and figure in pages


def refusal_of(study, *arguments, monkeypatch):
    script = str(ANALYSIS / f"studies/{study}.py")
    monkeypatch.syspath_prepend(ANALYSIS / "studies")
    monkeypatch.setattr(sys, "argv", [script, *arguments])
    with pytest.raises(SystemExit) as refusal:
        runpy.run_path(script, run_name="__main__")
    return str(refusal.value)


@pytest.mark.parametrize("study", sorted((JOBS / "studies").glob("*.toml")), ids=lambda file: file.stem)
def test_a_study_without_runs_gives_the_command_that_makes_them(study, monkeypatch):
    message = refusal_of(study.stem, "runs", "seed=0", monkeypatch=monkeypatch)
    assert re.match(r"(\d+) of the study's \1 runs in runs are missing", message)
    assert f"{study.name} seed=0 --out runs`" in message


@pytest.mark.slow
def test_a_study_that_is_narrowed_to_one_rate_has_a_table():
    settings = ["rounds=1", "seed=0", "local.lr=0.02"]
    assert main(["sweep", str(JOBS / "studies/synthetic.toml"), *settings]) == 0
    assert run_script(ANALYSIS / "studies/synthetic.py", "runs/synthetic", *settings).stdout.count("(0.02") == 9


def test_a_study_counts_only_the_runs_that_are_whole_and_over(monkeypatch):
    settings = ["rounds=2", "seed=0"]
    job = JOBS / "studies/quadratics.toml"
    finished, stopped, damaged, *others = (run.name for run in read_sweep(job, settings))
    for index, flags in enumerate(([], ["--stop-after", "1"])):
        main(["sweep", str(job), *settings, "--index", str(index), "--out", "runs", *flags])
    Path("runs", damaged).mkdir()
    Path("runs", damaged, "trace.h5").write_bytes(Path("runs", finished, "trace.h5").read_bytes()[:999])
    message = refusal_of("quadratics", "runs", *settings, monkeypatch=monkeypatch)
    assert message.startswith(f"{len(others) + 2} of") and f"unfinished: {stopped}, {damaged}, " in message
    assert not Path("runs/results.csv").exists()
    assert "make study-quadratics" in refusal_of("quadratics", "lost.csv", monkeypatch=monkeypatch)


def test_a_study_refuses_a_pilots_runs_and_extra_ones(monkeypatch):
    job = str(JOBS / "studies/quadratics.toml")
    settings = ["rounds=2", "seed=0"]
    assert main(["sweep", job, *settings, "--out", "runs"]) == 0
    assert "has rounds = 2, and the study 3" in refusal_of(
        "quadratics", "runs", "rounds=3", "seed=0", monkeypatch=monkeypatch
    )
    assert "local.momentum" in refusal_of(
        "quadratics", "runs", *settings, "local.momentum=0.5", monkeypatch=monkeypatch
    )
    first = read_sweep(Path(job), settings)[0].name
    shutil.copytree(Path("runs", first), "runs/old/extra")
    assert "no part of the study: old/extra." in refusal_of("quadratics", "runs", *settings, monkeypatch=monkeypatch)
    assert not Path("runs/results.csv").exists()


def run_at_the_ends_of_each_grid_of_rates(study, overrides):
    """Runs that differ only in local.lr take the same path. Those between the ends get a copy of a trace."""
    folder = Path("runs", study.stem)
    grids = defaultdict(list)
    for index, run in enumerate(read_sweep(study, overrides)):
        settings = run.experiment.model_dump(exclude={"local": {"lr"}})
        grids[run.case, repr(settings)].append((index, run))

    for grid in grids.values():
        for index in {grid[0][0], grid[-1][0]}:
            assert main(["sweep", str(study), *overrides, "--index", str(index)]) == 0
        for _, run in grid[1:-1]:
            shutil.copytree(folder / grid[0][1].name, folder / run.name)
            with h5py.File(folder / run.name / "trace.h5", "r+") as file:
                config = json.loads(file.attrs["config"])
                config["local"]["lr"] = run.experiment.local.lr
                file.attrs["config"] = json.dumps(config)


def plant_accuracies(folder):
    """Each run gets test accuracies that no other has. Returns their runs' rates, and all final distances."""
    rates, distances, thousandths = {}, set(), itertools.count(100)
    for path in sorted(folder.glob("*/trace.h5")):
        with h5py.File(path, "r+") as file:
            distances.add(f"{file['rounds/distance'][-1]:.3g}")
            for column in (file[f"rounds/{name}_accuracy"] for name in ("test", "personal")):
                column[:] = (planted := next(thousandths) / 1000) + 0 * column[()]
                rates[f"{100 * planted:.1f}"] = f"{json.loads(file.attrs['config'])['local']['lr']:g}"
    return rates, distances


@pytest.mark.parametrize(("index", "cell"), [(0, "2 epochs, averaged"), (7, "2..5 epochs, FedNova")])
def test_a_table_of_solvers_shows_the_runs_that_are_there(monkeypatch, index, cell):
    """The VGG-11 job is too long to wait for, and one run alone has no settings that differ."""
    job = ["sweep", str(JOBS / "cifar10_vgg11.toml"), "--index", str(index), "--out", "runs"]
    write_cifar("images")
    assert main([*job, "rounds=1", "data.path=images", "model.kind=linear"]) == 0
    monkeypatch.syspath_prepend(ANALYSIS / "studies")
    script = runpy.run_path(ANALYSIS / "studies/solvers.py")
    script["check"](Path("runs"), JOBS / "studies/solvers.toml", [])
    (table,) = script["tables"](script["collect"](Path("runs")))
    assert table.stack().dropna().index.tolist() == [("plain", cell)]


@pytest.mark.slow
def test_the_cifar_job_runs_a_round_on_stand_in_files(run):
    write_cifar("here")
    sweep = read_sweep(JOBS / "cifar10_vgg11.toml", ["rounds=1", "seed=0", "data.path=here", "work.epochs=1"])
    result = run(next(one for one in sweep if one.case == "hybrid_momentum").experiment.model_dump())
    assert result.status == "finished" and result.updates.bytes_up.tolist() == [4 * 9_750_922] * 16


@pytest.mark.slow
def test_the_narrow_cifar_job_and_its_plain_loop_run_on_stand_in_files():
    write_cifar("here")
    job = ["sweep", str(JOBS / "studies/fednova_vgg.toml"), "rounds=1", "data.path=here", "--out", "runs"]
    assert main([*job, "--index", "0"]) == 0
    assert main([*job, "--index", "5"]) == 0
    full_head, plain = sorted(Path("runs").iterdir())
    assert set(mpifed.read_trace(full_head).updates.bytes_up) == {4 * (577_120 + 333_834)}  # convolutions and head
    row = run_script(ANALYSIS / "vgg_plain_loop.py", plain, "--rounds", 1).stdout.splitlines()[1].split()
    assert float(row[1]) == pytest.approx(float(row[3]), rel=0.3)


@pytest.mark.mpi
def test_the_demo_and_the_scripts_that_read_it():
    cli("sweep", JOBS / "demo.toml", "--ranks-per-run", 1, "rounds=4", ranks=2)
    assert "fednova" in run_script(ANALYSIS / "final_accuracy.py", "runs/demo").stdout
    run_script(ANALYSIS / "plot_with_h5py.py", "accuracy.pdf", *Path("runs/demo").glob("*/trace.h5"))
    assert Path("accuracy.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_fednova_is_ahead_of_fedavg_on_fashion_mnist(run, fashion_mnist):
    experiment = read_toml(JOBS / "fashion_mnist.toml")
    averaged, normalized = (
        np.mean(
            [
                run(experiment, {"seed": seed, "algorithm": {"kind": kind}}).rounds.test_accuracy.iloc[-1]
                for seed in range(3)
            ]
        )
        for kind in ("fedavg", "fednova")
    )
    assert normalized > averaged > 0.7


@pytest.mark.slow
def test_pfedmes_published_figures(run):
    runs = [
        one for one in read_sweep(JOBS / "studies/pfedme_synthetic.toml", ["seed=0"]) if one.case.startswith("linear")
    ]
    best = {one.experiment.algorithm.kind: 100 * run(one.experiment.model_dump()).rounds.max() for one in runs}
    assert best["fedavg"].test_accuracy == pytest.approx(77.69, abs=1.5)
    assert best["perfedavg"].personal_accuracy == pytest.approx(79.79, abs=2.5)  # published with other settings
    assert best["pfedme"].test_accuracy == pytest.approx(78.65, abs=1.5)
    assert best["pfedme"].personal_accuracy == pytest.approx(83.20, abs=1.5)


def test_fedscale_traces(run):
    Path("capacity").write_bytes(
        pickle.dumps(
            {1: {"computation": np.float64(50), "communication": 8000}, 2: {"computation": 100, "communication": 80.0}}
        )
    )
    Path("behaviour").write_bytes(pickle.dumps({1: {"active": [10, 500], "inactive": [100, 600], "finish_time": 1000}}))
    call(
        [
            sys.executable,
            JOBS / "fedscale_to_csv.py",
            "--capacity",
            "capacity",
            "--behaviour",
            "behaviour",
            "--clients",
            3,
            "--batch-size",
            20,
        ]
    )
    clock = {"devices": "devices.csv", "availability": "availability.csv"}
    updates = run({"rounds": 1, "data": {"clients": 3}, "work": {"kind": "steps", "steps": 1}, "clock": clock}).updates
    assert updates.compute_seconds.tolist() == [3, 6, 3] and set(updates.start_time) == {10}
    assert updates.link_seconds.tolist() == pytest.approx(2 * 8 * 610 * 4 / np.array([8e6, 8e4, 8e6]))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(source):
    require(shutil.which("git") and (ROOT / ".git").exists(), "needs a git checkout")
    pip, package = [sys.executable, "-m", "pip"], f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call([*pip, "wheel", "--no-deps", package])
        package = next(Path().glob("*.whl"))
    call([*pip, "install", "--no-deps", "--target", "site", package])
    script, outside = Path("site/bin/mpifed").absolute(), {"PYTHONPATH": str(Path("site").absolute())}
    assert (
        outside["PYTHONPATH"] in call([BIN / "python", "-c", "import mpifed; print(mpifed.__file__)"], **outside).stdout
    )
    call([script, "init"], **outside)
    call(["mpirun", "-n", 2, script, "run", "experiment.toml", "rounds=2"], **outside)
    call([script, "report", "runs"], **outside)
    assert mpifed.read_trace("runs/experiment").status == "finished" and Path("runs/report.html").exists()
