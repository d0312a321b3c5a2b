"""The best model, the early stop, unseen clients, and scoring a saved model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from cases import ALGORITHMS, BLOBS, FLOAT64, MODELS, PERSONAL, TASKS
from helpers import SMALL, assert_close, assert_same_bits, cli, datasets, words
from torch import nn
from torch.nn import functional
from users_code import blobs

import mpifed
from mpifed import BadInput
from mpifed.cli.main import main

VALIDATED = {"partition": {"validation_fraction": 0.3}, "run": {"keep_best": True}}
OVERFITTING = (BLOBS, MODELS["batch_norm"], VALIDATED, {"rounds": 40, "stop": {"patience": 4}})


@pytest.fixture
def evaluate(capsys):
    def scores(*arguments, status=0):
        capsys.readouterr()
        assert main(["evaluate", *map(str, arguments), "--json"]) == status, capsys.readouterr().err
        return capsys.readouterr().err if status else json.loads(capsys.readouterr().out)

    return scores


def row_of(result, number):
    measures = ("loss", "accuracy", "gradient_norm", "distance", "seen")
    row = result.rounds.iloc[number].dropna().drop("train_loss", errors="ignore")
    return {"round": result.rounds["round"].iloc[number]} | {
        name: row[name] for name in row.index if name.endswith(measures)
    }


def test_the_best_model_is_that_of_the_earliest_best_round(run, evaluate):
    result = run(*OVERFITTING)
    best = int(result.rounds.validation_accuracy.idxmax())
    assert 0 < best == len(result.rounds) - 5
    assert evaluate(result.folder, "--best") == row_of(result, best) != evaluate(result.folder) == row_of(result, -1)
    up_to_there = run(*OVERFITTING, {"rounds": best}).model
    assert main(["export", str(result.folder), "--best", "--model", "best.pt"]) == 0
    for state in (result.state_dict(best=True), torch.load("best.pt")):
        assert_close(state, up_to_there, 0)
    assert_close(result.state_dict(), result.model, 0)


@pytest.mark.mpi
def test_the_best_model_and_the_early_stop_survive_a_kill_and_other_ranks(run):
    def as_if_killed(row):
        if row["round"] == best + 2:
            shutil.copytree("out", "killed", ignore=shutil.ignore_patterns(".*"))

    best = int(run(*OVERFITTING).rounds.validation_accuracy.idxmax())
    run(*OVERFITTING, {"run": {"checkpoint_rounds": 1}}, out="out", on_round=as_if_killed)
    assert "patience ran out" in cli("run", *words(*OVERFITTING), "--out", "killed", ranks=3).stderr
    assert_same_bits("killed", "out")
    assert datasets("killed/checkpoint.h5", "best/model")


def test_a_last_round_that_a_longer_run_would_not_evaluate(run, evaluate):
    sparse = (BLOBS, VALIDATED, {"run": {"eval_every": 4}}, MODELS["regression"])
    assert evaluate(run(*sparse, {"rounds": 5}, out="out").folder, "--best")["round"] == 5
    assert_same_bits(run(*sparse, {"rounds": 9}, out="out").folder, run(*sparse, {"rounds": 9}).folder)


@pytest.mark.parametrize("keys", [{"run": {"keep_best": True}}, {"stop": {"patience": 2}}])
def test_choosing_needs_validation_samples(run, keys):
    with pytest.raises(BadInput, match=r"judged on validation samples.*partition\.validation_fraction"):
        run(BLOBS, keys)


def test_there_is_no_best_model_unless_it_was_kept(run, evaluate):
    assert "run.keep_best = true" in evaluate(run(BLOBS).folder, "--best", status=2)


SCORED = {
    **{name: ALGORITHMS[name] for name in ("ditto", "pfedme", "fedbuff")},
    **{name: MODELS[name] for name in ("regression", "own_loss", "measured", "lstm")},
    "fedbn": PERSONAL["fedbn"],
    **TASKS,
}


@pytest.mark.parametrize("name", [*SCORED, "synthetic", "quadratic"])
def test_evaluate_gives_the_traces_last_row(run, evaluate, name):
    generated = {
        "synthetic": SMALL,
        "quadratic": {"rounds": 2, "data": {"kind": "quadratic", "optima": [[0.0], [1.0]]}},
    }
    result = run(*([BLOBS, SCORED[name]] if name in SCORED else [generated[name]]))
    assert evaluate(result.folder) == row_of(result, -1)


def patients(count, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"age": random.normal(50 + 9 * seed, 9, count), "dose": random.normal(size=count)})
    table["ward"] = random.choice(["east", "north", "west"], count)
    table["label"] = random.choice(["ill", "well", "worse"], count)
    return table


@pytest.mark.parametrize("encodes", [False, True])
def test_other_data_gets_the_runs_scaling_columns_and_labels(run, evaluate, encodes):
    old = patients(80, 0)
    new = patients(40, 1).query("label != 'ill' and ward != 'east'")
    keys = {"categorical": ["ward"], "missing": "mean"} if encodes else {"exclude": ["ward"]}
    if encodes:
        new.loc[new.index[0], "age"] = np.nan
        new.loc[new.index[1], "ward"] = "south"
    old.to_csv("old.csv", index=False)
    new[["label", "ward", "dose", "age"]].rename(columns=str.upper).to_csv("new.csv", index=False)
    result = run(FLOAT64, {"rounds": 3, "data": {"kind": "csv", "path": "old.csv", "normalize": "feature", **keys}})

    def inputs(table):
        wards = [table.ward == ward for ward in ("east", "north", "west") if encodes]
        return np.c_[table.age.fillna(old.age.mean()), table.dose, *wards].astype(float)

    x = (inputs(new) - inputs(old).mean(0)) / inputs(old).std(0)
    y = torch.tensor(new.label.map({"well": 1, "worse": 2}).to_numpy())
    outputs = torch.tensor(x @ result.model["weight"].T + result.model["bias"])
    expected = {
        "round": 3,
        "test_loss": float(functional.cross_entropy(outputs, y)),
        "test_accuracy": float((outputs.argmax(1) == y).double().mean()),
    }
    assert evaluate(result.folder, "data.path=new.csv") == pytest.approx(expected, rel=1e-9)
    new.assign(label="cured").to_csv("new.csv", index=False)
    assert "line 2: the label 'cured' is not among the run's classes" in evaluate(
        result.folder, "data.path=new.csv", status=2
    )


def test_other_text_gets_the_runs_vocabulary(run, evaluate):
    rows = [
        {"text": text, "label": label}
        for text, label in [("a good film", 1), ("bad plot", 0), ("so good", 1), ("zzz bad", 0)]
    ]
    splits = [row | {"split": "train"} for row in rows] + [
        row | {"text": f"{row['text']} plot", "split": "test"} for row in rows[2:]
    ]
    pd.DataFrame(splits).to_csv("old.csv", index=False)
    pd.DataFrame(splits[4:]).to_csv("new.csv", index=False)
    data = {"kind": "csv", "path": "old.csv", "text": "text", "split": "split"}
    result = run(
        FLOAT64, {"rounds": 2, "data": data, "partition": {"clients": 2}, "model": {"kind": "lstm", "hidden": [4]}}
    )
    assert evaluate(result.folder, "data.path=new.csv") == pytest.approx(row_of(result, -1), rel=1e-9)


def test_moved_data_is_the_runs_own_and_another_shape_is_named(run, evaluate):
    np.savez("here.npz", **blobs())
    np.savez("wider.npz", **blobs(shape=(7,)))
    result = run(VALIDATED, {"rounds": 2, "data": {"kind": "npz", "path": "here.npz"}})
    Path("here.npz").rename("there.npz")
    assert evaluate(result.folder, "data.path=there.npz") == row_of(result, -1)
    assert "have shape (5,), and this data's (7,)" in evaluate(result.folder, "data.path=wider.npz", status=2)


@pytest.mark.parametrize(
    "loss", ["cross_entropy", functional.cross_entropy, nn.CrossEntropyLoss()], ids=["name", "function", "module"]
)
def test_unseen_clients_and_each_clients_loss(run, loss):
    data = blobs(sizes=(9, 14, 3, 23, 8, 6, 7, 11))
    settings = {
        "rounds": 3,
        "partition": {"unseen_fraction": 0.25},
        "model": {"loss": loss},
        "run": {"dtype": "float64", "eval_batch_size": 5},
    }
    trace = mpifed.run(settings, data=data, out="out")
    unseen = trace.clients.index[trace.clients.unseen]
    model = trace.state_dict()
    assert len(unseen) == 2
    assert not trace.updates.client.isin(unseen).any()
    assert not trace.clients.weight[unseen].any()
    x, y, client = (np.concatenate([data[name], data[f"{name}_test"]]) for name in ("x", "y", "client"))
    losses = functional.cross_entropy(
        torch.tensor(x) @ model["weight"].T + model["bias"], torch.tensor(y), reduction="none"
    ).numpy()
    is_unseen = np.isin(client, unseen)
    is_test = np.arange(len(y)) >= len(data["y"])
    assert trace.rounds.unseen_loss.iloc[-1] == pytest.approx(losses[is_unseen].mean(), rel=1e-12)
    assert trace.rounds.test_loss.iloc[-1] == pytest.approx(losses[is_test & ~is_unseen].mean(), rel=1e-12)
    by_client = pd.Series(losses[is_test & ~is_unseen]).groupby(client[is_test & ~is_unseen]).mean()
    np.testing.assert_allclose(trace.clients.test_loss, by_client.reindex(range(8)), 1e-12)
    with pytest.raises(BadInput, match=r"takes 0 of 5 clients\. Raise it"):
        run(BLOBS, {"partition": {"unseen_fraction": 0.01}})


def test_resuming_without_the_key_loses_no_best_model(run):
    run(BLOBS, VALIDATED, {"rounds": 2}, out="out")
    assert_same_bits(run(BLOBS, {"partition": VALIDATED["partition"]}, out="out").folder, run(BLOBS, VALIDATED).folder)


def test_another_table_needs_no_clients_or_splits(run, evaluate):
    table = patients(40, 0).drop(columns="ward")
    table.assign(site=np.arange(40) % 2, part="train").to_csv("old.csv", index=False)
    table.to_csv("same.csv", index=False)
    patients(40, 1).drop(columns="ward").to_csv("new.csv", index=False)
    result = run({"rounds": 1, "data": {"kind": "csv", "path": "old.csv", "client": "site", "split": "part"}})
    assert "trained on every one of these samples" in evaluate(result.folder, "data.path=same.csv", status=2)
    assert evaluate(result.folder, "data.path=new.csv").keys() == {"round", "test_loss", "test_accuracy"}


def test_a_model_whose_code_was_edited_is_not_scored_unasked(run, evaluate):
    source = "from torch import nn\nmake = lambda shape, outputs: nn.Sequential(nn.Linear(5, outputs), nn.{}())"
    Path("mine.py").write_text(source.format("ReLU"))
    result = run(BLOBS, {"model": {"kind": "python", "factory": "mine.py:make"}, "run": {"engine": "single"}})
    assert evaluate(result.folder) == row_of(result, -1)
    Path("mine.py").write_text(source.format("Tanhshrink"))
    assert "in mine.py. Restore it, or pass --accept-changes" in evaluate(result.folder, status=2)
    assert evaluate(result.folder, "--accept-changes") != row_of(result, -1)
