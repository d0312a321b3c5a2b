"""A figure in a report is what its name says, and nothing is chosen on the test set."""

import json
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import SMALL, words
from users_code import blobs

import mpifed
from mpifed.cli.main import main
from mpifed.reporting.report import ReportRequest, compare_runs
from mpifed.reporting.table_files import FORMATS

VALIDATED = {"partition": {"validation_fraction": 0.3}}


def table_of(*folders, target=None):
    table, _ = compare_runs(ReportRequest([Path(folder) for folder in folders], target=target))
    return table


def rewrite(folder, **columns):
    with h5py.File(Path(folder, "trace.h5"), "r+") as file:
        for name, values in columns.items():
            file[f"rounds/{name}"][:] = values


@pytest.mark.parametrize("validated", [(), (0.01,), (0.01, 0.1)], ids=["none", "one", "both"])
def test_test_scores_change_no_choice(run, validated):
    """In turn, each series is given the better test scores, with a peak that no validation sample shows."""
    rates = (0.01, 0.1)
    for rate in rates:
        run(SMALL, {"local": {"lr": rate}}, VALIDATED if rate in validated else {}, out=f"runs/{rate}")
        if rate in validated:
            rewrite(f"runs/{rate}", validation_accuracy=[0, 0.1, 0.2, 0.2 + rate])
    choices = []
    for favoured in rates:
        for rate in rates:
            rewrite(f"runs/{rate}", test_accuracy=[0.1, 0.9876 if rate == favoured else 0.3, 0.2, 0.25])
        table = table_of("runs")
        choices.append([write(table) for write in FORMATS.values()] + [line.label for line in table.comparison.ranked])
        assert ("best accuracy" in table.frame()) == bool(validated)
        assert any(row[0].endswith("*") for row in table.cells()) == (len(validated) == 2)
    assert choices[0] == choices[1] and "98.76" not in str(choices)


def test_seeds_with_other_data_or_code_are_other_series(run):
    loss = "import torch\ndef loss(o, t): return {} * torch.nn.functional.cross_entropy(o, t)  # {}\n"
    settings = {"rounds": 1, "data": {"kind": "npz", "path": "data.npz"}, "model": {"loss": "own.py:loss"}}
    for seed, (scale, gain) in enumerate([(1, 1), (1, 1), (2, 1), (1, 3)]):
        np.savez("data.npz", **blobs(scale=scale))
        Path("own.py").write_text(loss.format(gain, seed))
        run(settings, {"seed": seed}, out=f"runs/{seed}")
    assert table_of("runs").frame().seeds.tolist() == [2, 1, 1]
    assert mpifed.read_runs("runs").groupby("variant").seed.nunique().sort_values().tolist() == [1, 1, 2]
    for other, cause in (("runs/2", "data"), ("runs/3", r"own\.py")):
        assert all(re.fullmatch(rf"fednova, {cause}=\w+", name) for name in table_of("runs/0", other).frame().series)


def test_time_to_target_is_never_the_mean_of_the_lucky_seeds(run):
    for seed, last in enumerate((0.9, 0.9, 0.2)):
        run(SMALL, {"seed": seed}, out=f"runs/{seed}")
        rewrite(f"runs/{seed}", test_accuracy=[0.1, 0.1, last * seed, last], sim_time=[0, 10, 20, 30])
    table = table_of("runs", target=0.8)
    row = table.frame().iloc[0]
    assert row["seeds at target"] == 2 and row.filter(like="to target").isna().all()
    assert all(
        "2 of 3" in FORMATS[suffix](table) and "25.0 ±" not in FORMATS[suffix](table) for suffix in (".tex", ".md")
    )
    assert table_of("runs/0", "runs/1", target=0.8).frame()["time to target"][0] == 25
    with h5py.File("runs/2/trace.h5", "r+") as file:
        file.attrs["status"] = "diverged"
    assert table_of("runs", target=0.8).frame()["time to target"].isna().all()


def test_an_imagined_epsilon_is_labelled_everywhere(run, capsys):
    privacy = {"clip_norm": 0.1, "noise_multiplier": 1.0}
    run(SMALL, {"algorithm": {"kind": "fedavg"}, "privacy": privacy}, out="runs/real")
    shutil.copytree("runs/real", "runs/imagined")
    with h5py.File("runs/imagined/trace.h5", "r+") as file:  # a real one spends seconds in the accountant
        config = json.loads(file.attrs["config"])
        config["privacy"] |= {"noise_cohort": 1000, "noise_population": 10**6}
        file.attrs["config"] = json.dumps(config)
    frame = table_of("runs/real", "runs/imagined").frame()
    assert frame[["epsilon", "imagined epsilon"]].notna().to_numpy().tolist() == [[True, False], [False, True]]
    assert all("imagined epsilon" in write(table_of("runs/imagined")) for write in FORMATS.values())
    assert mpifed.read_runs("runs").groupby("run").epsilon_is_imagined.mean().to_dict() == {"imagined": 1, "real": 0}
    assert main(["export", "runs/imagined", "--table", "rounds"]) == 0
    assert "epsilon_is_imagined" in capsys.readouterr().out


def language_model(loss="cross_entropy"):
    random = np.random.default_rng(0)
    tokens = random.choice(4, (60, 7), p=[0.7, 0.1, 0.1, 0.1])
    np.savez("tokens.npz", x=tokens[:, :-1], y=tokens[:, 1:])
    Path("own.py").write_text(
        "from torch.nn.functional import cross_entropy\n"
        "def smooth(o, t): return cross_entropy(o.flatten(0, 1), t.flatten(), label_smoothing=0.5)\n"
        "def plain(o, t): return cross_entropy(o.flatten(0, 1), t.flatten()).exp()\n"
    )
    return {
        "rounds": 4,
        "data": {"kind": "npz", "path": "tokens.npz"},
        "partition": {"kind": "iid", "clients": 2, "test_fraction": 0.2, "validation_fraction": 0.2},
        "model": {"kind": "lstm", "hidden": [4], "task": "tokens", "loss": loss, "metrics": {"plain": "own.py:plain"}},
        "local": {"lr": 0.5},
    }


def test_a_language_model_is_ranked_by_cross_entropy(run):
    """Its accuracy stays flat once it predicts the commonest token."""
    result = run(language_model(), {"run": {"keep_best": True}}, out="runs/a")
    best = result.rounds.validation_loss.argmin()
    assert best != result.rounds.validation_accuracy.argmax()
    with h5py.File("runs/a/checkpoint.h5") as file:
        assert file.attrs["best_round"] == best
    assert table_of("runs").frame()["best perplexity"][0] == pytest.approx(result.rounds.metric_plain[best], 1e-5)
    run(language_model(), {"local": {"lr": 0.1}}, out="runs/b")
    rewrite("runs/b", validation_accuracy=1, validation_loss=9)
    assert [row[0] for row in table_of("runs").cells()] == ["lr=0.5 *", "lr=0.1"]


def test_perplexity_is_never_of_a_users_loss(capsys):
    assert main(["run", *words(language_model("own.py:smooth")), "--out", "out"]) == 0
    expected = mpifed.read_trace("out").rounds.metric_plain.iloc[-1]
    assert f"test_perplexity {expected:.4g}" in capsys.readouterr().out
    assert table_of("out").frame()["final perplexity"][0] == pytest.approx(expected, 1e-5)
    with h5py.File("out/trace.h5", "r+") as file:  # as an earlier release wrote it
        del file["rounds/test_cross_entropy"], file["rounds/validation_cross_entropy"]
    assert table_of("out").frame().filter(like="perplexity").empty


def test_a_best_model_that_is_asked_for_late_must_beat_the_earlier_rounds(run):
    for out, earlier in (("beaten", 0), ("unbeaten", 1)):
        run(SMALL, VALIDATED, {"rounds": 2}, out=out)
        rewrite(out, validation_accuracy=[0, earlier, 0])
        run(SMALL, VALIDATED, {"rounds": 4, "run": {"keep_best": True}}, out=out)
        assert main(["export", out, "--best", "--model", "best.pt"]) == 2 * earlier
