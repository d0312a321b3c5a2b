"""Reports and exports, against numbers taken straight from the files."""

import io
import json
import os
import re
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from cases import ALGORITHMS, BLOBS, MODELS, NINE, UPLOADS
from helpers import call, run_in
from users_code import blobs

import mpifed
from mpifed.cli.main import main
from mpifed.reporting.comparison import Comparison
from mpifed.reporting.series import load_series
from mpifed.reporting.table import ResultsTable

pytestmark = pytest.mark.xdist_group("reports")
NAMES = np.array(["=1+1", "<script>alert(1)</script>", "$\\frac$", "-7", "名前"])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    data = blobs(sizes=(30, 50, 20, 90, 40))
    np.savez(
        folder / "data.npz", **{name: NAMES[values] if "client" in name else values for name, values in data.items()}
    )
    base = {
        "rounds": 8,
        "data": {"kind": "npz", "path": folder / "data.npz", "normalize": "feature"},
        "partition": {"validation_fraction": 0.2},
    }
    for seed in range(3):
        for lr in (0.02, 0.5):
            run_in(
                folder / f"runs/fedavg-{lr}-{seed}",
                base,
                {"seed": seed, "local": {"lr": lr}, "algorithm": {"kind": "fedavg"}},
            )
    run_in(folder / "runs/ditto", base, {"algorithm": {"kind": "ditto", "lam": 0.1}})
    run_in(folder / "runs/diverged", base, {"local": {"lr": 1e30}}, status="diverged")
    return folder / "runs"


def table_of(folder, target=None):
    series, _ = load_series([Path(folder)])
    return ResultsTable(Comparison(series, target))


def figures_in(trace, target):
    """Work one seed's cells out from its file."""
    with h5py.File(trace) as file:
        test = file["rounds/test_accuracy"][:]
        validation = file["rounds/validation_accuracy"][:]
        first = np.append(np.flatnonzero(test >= target), -1)[0]
        traffic = file["updates/bytes_up"][:] + file["updates/bytes_down"][:]
        return {
            "final": 100 * test[-1],
            "best": 100 * test[validation.argmax()],
            "merit": validation.max(),
            "rounds": first,
            "seconds": file["rounds/sim_time"][first],
            "traffic": traffic[file["updates/round"][:] <= first].sum(),
        }


def test_the_table_equals_the_files(runs):
    table = table_of(runs, target=0.6)
    rows = {row[0].removesuffix(" *"): row for row in table.cells()}
    merits = {}
    for lr in (0.02, 0.5):
        seeds = pd.DataFrame(figures_in(runs / f"fedavg-{lr}-{seed}/trace.h5", 0.6) for seed in range(3))
        means = seeds.mean()
        merits[lr] = means.merit
        row = rows[f"fedavg, lr={lr}"]
        assert row[1:4] == ["3", *(f"{means[name]:.2f}% ± {seeds[name].std():.2f}" for name in ("final", "best"))]
        if lr == 0.5:
            rounds, seconds, traffic = row[-3:]
            assert float(rounds.split(" ± ")[0]) == float(f"{means.rounds:.3g}")
            assert float(seconds.split(" ± ")[0]) == float(f"{means.seconds:.3g}")
            assert traffic.split(" ± ")[0] in (f"{means.traffic:.3g} B", f"{means.traffic / 1000:.3g} kB")
    assert rows[f"fedavg, lr={max(merits, key=merits.get)}"][0].endswith("*")
    assert rows["fednova, lr=1e+30"][1:3] == ["0 (1 diverged)", "-"]
    assert "ditto, lr=0.01 (personal)" in rows
    assert "The best round was chosen on validation samples." in table.notes()


def test_the_table_says_how_old_a_stopped_runs_value_is():
    assert main(["run", "rounds=7", "run.eval_every=3", "--stop-after", "4"]) == 75
    assert any("as early as round 3" in note for note in table_of("runs").notes())


def test_personal_regression_is_chosen_on_validation_samples(run):
    result = run(BLOBS, MODELS["regression"], ALGORITHMS["local"], {"partition": {"validation_fraction": 0.2}})
    assert "The best round was chosen on validation samples." in table_of(result.folder).notes()


@pytest.mark.slow
def test_own_metrics_are_drawn_beside_runs_that_lack_them(run):
    folders = [str(run(BLOBS, layer).folder) for layer in (MODELS["own_loss"], {})]
    assert main(["report", *folders, "--figures", "figures"]) == 0
    assert Path("figures/metric_seen.pdf").exists()


@pytest.mark.slow
def test_a_report_draws_the_costs_that_runs_have(run):
    run(BLOBS, NINE, out="runs/plain")
    assert main(["report", "runs", "--figures", "without"]) == 0 and not Path("without/costs.png").exists()
    run(BLOBS, NINE, UPLOADS["private_top_k_fednova"], {"clock": {"compute_watts": 2}}, out="runs/costly")
    run(BLOBS, NINE, UPLOADS["clipping_fedavg"], out="runs/clipped")
    assert main(["report", "runs", "--figures", "with"]) == 0 and Path("with/costs.png").exists()
    assert "Epsilon is at delta 1e-05. Energy counts" in Path("runs/report.html").read_text()


def test_an_untrained_global_model_is_not_exported(run, capsys):
    assert main(["export", str(run(BLOBS, ALGORITHMS["local"]).folder), "--model", "model.pt"]) == 2
    assert "never trains the global model" in capsys.readouterr().err and not Path("model.pt").exists()


def test_bad_places_are_named_and_the_rest_is_reported(runs, capsys):
    shutil.copytree(runs, "runs")
    Path("runs/ditto").rename("runs/<b>ditto")
    shutil.copytree("runs/<b>ditto", "runs/<i>cut")
    os.truncate("runs/<i>cut/trace.h5", 999)
    Path("empty").mkdir()
    assert (
        main(["report", "runs", "empty", "runs/diverged/checkpoint.h5", "--out", "page.html", "--figures", "figures"])
        == 0
    )
    printed = capsys.readouterr()
    page = Path("page.html").read_text()
    assert len(printed.err.splitlines()) == 3 and all(
        name in printed.err for name in ("<i>cut", "empty", "checkpoint.h5")
    )
    assert "fedavg, lr=0.5" in printed.out and "&lt;i&gt;cut" in page and not re.search("<(i|b|script)>", page)
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    expected = [
        "accuracy",
        "bias",
        "client_accuracy",
        "labels",
        "loss",
        "real_time",
        "timeline",
        "training_loss",
        "weights",
    ]
    assert [sorted(file.stem for file in Path("figures").glob(kind)) for kind in ("*.pdf", "*.png")] == [expected] * 2


def test_reading_and_reporting_import_neither_torch_nor_mpi(runs):
    script = f"""
import sys, mpifed
from mpifed.cli.main import main
mpifed.read_runs({str(runs)!r})
assert main(["report", {str(runs / "ditto")!r}, "--out", "page.html"]) == 0
assert main(["export", {str(runs)!r}, "--table", "clients"]) == 0
assert not {{"torch", "mpi4py"}} & set(sys.modules)
"""
    call([sys.executable, "-c", script])


def test_a_live_run_can_be_read(run, monkeypatch):
    monkeypatch.setattr("mpifed.recording.recorder._PUBLICATION_SPACING", 0)
    monkeypatch.setattr("mpifed.recording.recorder._SHORTEST_SPACING_SECONDS", 0)
    seen = []
    run(
        {"rounds": 3, "run": {"checkpoint_rounds": 1}},
        out="out",
        on_round=lambda row: seen.append(mpifed.read_trace("out")),
    )
    assert [(trace.status, len(trace.rounds)) for trace in seen] == [("running", 1), ("running", 2), ("running", 3)]


def test_read_runs_has_the_settings_that_differ(runs):
    frame = mpifed.read_runs(runs)
    assert list(frame.columns[: list(frame.columns).index("round")].sort_values()) == [
        "algorithm.kind",
        "algorithm.lam",
        "algorithm.normalize_by",
        "algorithm.tau_eff",
        "algorithm.variance_reduction",
        "local.lr",
        "run",
        "seed",
    ]
    assert (
        frame.query("run == 'ditto'").test_loss.tolist() == mpifed.read_trace(runs / "ditto").rounds.test_loss.tolist()
    )


def test_exported_tables_are_exact_and_hold_no_formulas(runs, capsys):
    def exported(table):
        assert main(["export", str(runs / "ditto"), "--table", table]) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out), converters={"test_loss": float})

    rounds = exported("rounds")
    stored = mpifed.read_trace(runs / "ditto").rounds
    pd.testing.assert_frame_equal(rounds, stored)
    assert rounds.test_loss.equals(stored.test_loss)
    clients = exported("clients")
    assert set(clients.name) == {"'=1+1", *NAMES[1:]}
    assert clients.filter(like="label_counts_").sum(axis=1).tolist() == clients.samples.tolist()


def test_the_exported_model_reproduces_the_test_accuracy(runs):
    assert main(["export", str(runs / "ditto"), "--model", "model.pt"]) == 0
    inputs = json.loads(Path("model.inputs.json").read_text())
    data = np.load(runs.parent / "data.npz")
    module = torch.nn.Linear(5, 3)
    module.load_state_dict(torch.load("model.pt"))
    x = (data["x_test"] * inputs["input_scale"] - inputs["input_mean"]) / inputs["input_deviation"]
    predicted = np.array(inputs["labels"])[module(torch.tensor(x).float()).argmax(1)]
    assert (predicted == data["y_test"]).mean() == mpifed.read_trace(runs / "ditto").rounds.test_accuracy.iloc[-1]
