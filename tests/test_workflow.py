"""From a first try to a paper: the best model, unseen clients, scoring, tables, and Python as a way in."""

import csv
import json
import shutil
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from cases import ALGORITHMS, BLOBS, FLOAT64, MODELS, PERSONAL, TASKS
from helpers import SMALL, assert_close, assert_same_bits, call, cli, datasets, on_ranks, require, words
from torch import nn
from torch.nn import functional
from users_code import Remembering, blobs

import mpifed
from mpifed import BadInput
from mpifed.cli.main import main
from mpifed.reporting.table import rounded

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
    table["ward"], table["label"] = (
        random.choice(["east", "north", "west"], count),
        random.choice(["ill", "well", "worse"], count),
    )
    return table


@pytest.mark.parametrize("encodes", [False, True])
def test_other_data_gets_the_runs_scaling_columns_and_labels(run, evaluate, encodes):
    old, new = patients(80, 0), patients(40, 1).query("label != 'ill' and ward != 'east'")
    keys = {"categorical": ["ward"], "missing": "mean"} if encodes else {"exclude": ["ward"]}
    if encodes:
        new.loc[new.index[0], "age"], new.loc[new.index[1], "ward"] = np.nan, "south"
    old.to_csv("old.csv", index=False)
    new[["label", "ward", "dose", "age"]].rename(columns=str.upper).to_csv("new.csv", index=False)
    result = run(FLOAT64, {"rounds": 3, "data": {"kind": "csv", "path": "old.csv", "normalize": "feature", **keys}})

    def inputs(table):
        wards = [table.ward == ward for ward in ("east", "north", "west") if encodes]
        return np.c_[table.age.fillna(old.age.mean()), table.dose, *wards].astype(float)

    x, y = (
        (inputs(new) - inputs(old).mean(0)) / inputs(old).std(0),
        torch.tensor(new.label.map({"well": 1, "worse": 2}).to_numpy()),
    )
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
    splits = [row | {"split": "train"} for row in rows] + [row | {"split": "test"} for row in rows[2:]]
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
    unseen, model = trace.clients.index[trace.clients.unseen], trace.state_dict()
    assert len(unseen) == 2 and not trace.updates.client.isin(unseen).any() and not trace.clients.weight[unseen].any()
    x, y, client = (np.concatenate([data[name], data[f"{name}_test"]]) for name in ("x", "y", "client"))
    losses = functional.cross_entropy(
        torch.tensor(x) @ model["weight"].T + model["bias"], torch.tensor(y), reduction="none"
    ).numpy()
    is_unseen, is_test = np.isin(client, unseen), np.arange(len(y)) >= len(data["y"])
    assert trace.rounds.unseen_loss.iloc[-1] == pytest.approx(losses[is_unseen].mean(), rel=1e-12)
    assert trace.rounds.test_loss.iloc[-1] == pytest.approx(losses[is_test & ~is_unseen].mean(), rel=1e-12)
    by_client = pd.Series(losses[is_test & ~is_unseen]).groupby(client[is_test & ~is_unseen]).mean()
    np.testing.assert_allclose(trace.clients.test_loss, by_client.reindex(range(8)), 1e-12)
    with pytest.raises(BadInput, match=r"takes 0 of 5 clients\. Raise it"):
        run(BLOBS, {"partition": {"unseen_fraction": 0.01}})


AWKWARD = ["50%_a&b", "=1+1", "[x] {y}|<z> #$^~\\ é 数"]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder, grid = tmp_path_factory.mktemp("swept"), {"seed": [0, 1, 2], "local.lr": [0.001, 0.2]}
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
    finals, clients = (
        rounds[(rounds["local.lr"] == rate) & (rounds["round"] == 4)],
        clients[clients["local.lr"] == rate],
    )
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
    from mpifed.reporting.report import Request, compared
    from mpifed.reporting.table_files import FORMATS

    table, _ = compared(Request([swept], None, 0.5, None, None, False))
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
    assert "final accuracy" in (text := Path("table.md").read_text()) and "best" not in text.lower() and "*" not in text


def test_numbers_are_rounded_as_a_person_would():
    assert [rounded(value) for value in (29 / 3, 10, 123456.7, 0.012345, 0)] == ["9.67", "10", "123,457", "0.0123", "0"]


def test_a_moved_data_folder_splits_no_series_and_other_data_does(run):
    from mpifed.reporting.runs import load_series

    for seed, (file, scale) in enumerate({"here.npz": 1.0, "there.npz": 1.0, "other.npz": 2.0}.items()):
        np.savez(file, **blobs(scale=scale))
        run({"rounds": 1, "seed": seed, "data": {"kind": "npz", "path": file}}, out=f"runs/{seed}")
    assert [len(series.runs) for series in load_series([Path("runs")])[0]] == [2, 1]


def test_progress_lines_show_own_metrics(capsys):
    assert main(["run", *words(BLOBS, MODELS["own_loss"])]) == 0
    assert "metric_seen 20" in capsys.readouterr().out


@pytest.mark.slow
def test_tensorboard_has_each_round_once(run):
    require(find_spec("tensorboard"), "needs the tensorboard extra")
    from tensorboard.backend.event_processing import event_accumulator as accumulator

    on = {"run": {"tensorboard": True}}
    run(BLOBS, on, {"rounds": 2, "seed": 1}, out="out")
    run(BLOBS, on, {"rounds": 2}, out="out", overwrite=True)
    result = run(BLOBS, on, out="out")
    events = accumulator.EventAccumulator("out").Reload().Scalars("test_loss")
    assert [event.step for event in events] == [0, 1, 2, 3, 4]
    assert [event.value for event in events] == pytest.approx(result.rounds.test_loss.tolist(), rel=1e-6)


def test_objects_give_what_their_references_do(run):
    referenced = run(
        BLOBS,
        {"algorithm": {"kind": "python", "factory": "users_code:Remembering", "args": {"carry": 0.5}}},
        {"rounds": 1},
        out="start",
    )
    network = nn.Sequential(nn.Flatten(), nn.Linear(5, 3))
    torch.save(network.state_dict(), "start.pt")
    Path("mine.py").write_text(
        "from torch import nn\ndef net(shape, outputs): return nn.Sequential(nn.Flatten(), nn.Linear(5, 3))"
    )
    model = {"model": {"kind": "python", "factory": "mine.py:net", "init": "start.pt"}}
    referenced = run(BLOBS, model, {"algorithm": referenced.config["algorithm"]})
    for number, algorithm in enumerate([Remembering(0.5), partial(Remembering, carry=0.5)]):
        assert_same_bits(
            run(BLOBS, model=network, data=blobs(), algorithm=algorithm, out=str(number)).folder, referenced.folder
        )
    assert_close(network.state_dict(), torch.load("start.pt"), 0)


def test_an_object_with_other_settings_is_another_experiment():
    def run(dropout=0.1, carry=0.5, smoothing=0.1):
        network = nn.Sequential(nn.Dropout(dropout), nn.Linear(5, 3))
        settings = {"rounds": 1, "model": {"loss": nn.CrossEntropyLoss(label_smoothing=smoothing)}}
        return mpifed.run(
            mpifed.Experiment(**settings), model=network, data=blobs(), algorithm=Remembering(carry), out="out"
        )

    assert run().status == run().status == "finished"
    for change, key in {
        "dropout": "model.args.layers",
        "carry": "algorithm.args.carry",
        "smoothing": "model.loss",
    }.items():
        with pytest.raises(BadInput, match=f"different experiment: {key}"):
            run(**{change: 0.2})


def test_two_lambdas_stay_two_metrics():
    metrics = {"one": lambda outputs, targets: 1, "two": lambda outputs, targets: 2}
    rounds = mpifed.run(SMALL | {"model": {"metrics": metrics}}, out="out").rounds
    assert (rounds.metric_one[3], rounds.metric_two[3]) == (1, 2)


@pytest.mark.mpi
@pytest.mark.slow
def test_a_script_under_mpirun_needs_no_seed():
    script = """
import numpy, torch, mpifed
from mpi4py.MPI import COMM_WORLD
torch.manual_seed(COMM_WORLD.rank)
x = numpy.random.default_rng(0).normal(size=(64, 4))
objects = {"model": torch.nn.Linear(4, 2), "data": {"x": x, "y": x[:, 0] > 0}}
mpifed.run({"rounds": 2}, out=f"on{COMM_WORLD.size}", **objects)
rounds = mpifed.sweep({"rounds": 2, "sweep": {"seed": [0, 1]}}, out="swept", ranks_per_run=1, **objects)
assert len(rounds) == 6
"""
    for ranks in (2, 0):
        call(on_ranks(ranks, sys.executable, "-c", script))
    assert_same_bits("on1", "on2")
    assert_same_bits("on1", "swept/seed=0")


def test_plan_from_python_is_the_commands_json(capsys):
    assert main(["plan", *words(SMALL), "--json"]) == 0
    printed, found = json.loads(capsys.readouterr().out), mpifed.plan(SMALL)
    assert printed.pop("memory").keys() == found.pop("memory").keys() and printed == found


def test_two_functions_of_one_name_are_two_data_sets():
    cases = {f"shift{n}": {"data": {"kind": "python", "factory": lambda n=n: blobs(test_shift=n)}} for n in (0, 1)}
    finals = mpifed.sweep({"rounds": 5, "cases": cases}, out="out").groupby("case").test_loss.last()
    assert finals.shift0 < finals.shift1


def test_a_case_takes_an_object_and_args_cannot_change_one():
    cases = {f"carry{carry}": {"algorithm": Remembering(carry)} for carry in (0, 1)}
    assert mpifed.sweep(SMALL | {"cases": cases}, out="out").groupby("case").test_loss.last().nunique() == 2
    with pytest.raises(BadInput, match=r"algorithm\.args cannot change an object"):
        mpifed.sweep(SMALL | {"sweep": {"algorithm.args.carry": [0.0, 1.0]}}, algorithm=Remembering(0.5), out="other")


def test_another_value_in_a_closure_is_noticed_on_resuming(caplog):
    def scaled(factor):
        return {"model": {"loss": lambda outputs, targets: factor * functional.cross_entropy(outputs, targets)}}

    for rounds, factor in ((1, 1), (2, 1), (3, 2)):
        mpifed.run(SMALL | scaled(factor) | {"rounds": rounds}, out="out")
        assert ("Your code has changed" in caplog.text) == (factor == 2)


def test_resuming_without_the_key_loses_no_best_model(run):
    run(BLOBS, VALIDATED, {"rounds": 2}, out="out")
    assert_same_bits(run(BLOBS, {"partition": VALIDATED["partition"]}, out="out").folder, run(BLOBS, VALIDATED).folder)


def test_another_table_needs_no_clients_or_splits(run, evaluate):
    table = patients(40, 0).drop(columns="ward")
    table.assign(site=np.arange(40) % 2, part="train").to_csv("old.csv", index=False)
    table.to_csv("new.csv", index=False)
    result = run({"rounds": 1, "data": {"kind": "csv", "path": "old.csv", "client": "site", "split": "part"}})
    assert evaluate(result.folder, "data.path=new.csv").keys() == {"round", "test_loss", "test_accuracy"}
