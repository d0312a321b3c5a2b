"""Windows, vocabularies and starting weights: the ways by which held-out samples could reach training."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import FLOAT64, SINCE_THE_FIRST_RELEASE, STORED_FILES
from helpers import layered
from hypothesis import given, settings
from hypothesis import strategies as st

from mpifed import BadInput
from mpifed.cli.main import main
from mpifed.parallel.world import World
from mpifed.rounds.assembly import set_up
from mpifed.storage.checkpoint import read_checkpoint, write_checkpoint

LSTM = {"kind": "lstm", "hidden": [4]}
NPZ = {"data": {"kind": "npz", "path": "data.npz"}, "partition": {"test_fraction": 0.2}}


def federation(*layers):
    return set_up(layered(*layers), World()).federation


def evaluate(capsys, *arguments):
    capsys.readouterr()
    assert main(["evaluate", *arguments, "--json"]) == 0, capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


def write_leaf(texts, length):
    users = {
        user: {"x": [text[start:][:length] for start in range(len(text) - length)], "y": list(text[length:])}
        for user, text in texts.items()
    }
    Path("plays.json").write_text(json.dumps({"users": list(users), "user_data": users}))
    return {"data": {"kind": "leaf", "path": "plays.json"}, "model": LSTM, "partition": {"test_fraction": 0.2}}


@settings(max_examples=15)
@given(length=st.integers(4, 9), stride=st.integers(1, 2), clients=st.integers(1, 3), gap=st.integers(1, 80))
def test_no_reading_of_a_series_is_in_two_sets(length, stride, clients, gap):
    """The clients' rows are interleaved, and one window is missing."""
    starts = np.delete(np.arange(81), gap) * stride
    x = (starts[:, None, None] + 1000 * np.arange(clients)[:, None] + np.arange(length)).reshape(-1, length)
    np.savez("data.npz", x=x, y=np.arange(len(x)) // 3 % 2, client=np.arange(len(x)) % clients)
    found = federation(NPZ, {"partition": {"validation_fraction": 0.2}})
    train, validation, test = (set(x[groups.rows].ravel()) for groups in (found.train, found.validation, found.test))
    assert not (train & validation or train & test or validation & test)
    assert sorted(found.test.rows) == list(range(64 * clients, 80 * clients))
    left_out = np.setdiff1d(np.arange(len(x)), np.r_[found.train.rows, found.validation.rows, found.test.rows])
    assert all((validation | test) & set(window) for window in x[left_out])


@pytest.mark.parametrize("data", [{}, {"tokenizer": "words"}, {"max_length": 5}], ids=str)
def test_leafs_characters_are_windows(data):
    random = np.random.default_rng(0)
    layers = write_leaf({user: "".join(random.choice(list("abcdef.,"), 70)) for user in "ab"}, 20)
    found = federation(layers, {"data": data, "model": {"task": "tokens"}})
    assert found.test.rows.tolist() == [*range(40, 50), *range(90, 100)]
    assert found.train.rows.tolist() == [*range(21), *range(50, 71)]


ORDINARY = {
    "sparse": lambda random: (random.random((300, 40)) < 0.03) * 1.0,
    "sorted_bits": lambda random: np.unique(random.integers(2, size=(300, 6)), axis=0).repeat(4, axis=0),
    "constant_rows": lambda random: np.arange(30).repeat(10)[:, None] * np.ones(8),
    "one_hot": lambda random: np.eye(12)[np.sort(random.integers(12, size=300))],
    "a_cycling_category": lambda random: np.c_[np.eye(24)[np.arange(300) % 24], random.random((300, 2))],
    "a_scaled_cycling_category": lambda random: np.c_[np.eye(2)[np.arange(300) % 2], np.eye(5)[np.arange(300) % 5] / 2],
    "blank_borders": lambda random: np.pad(random.random((300, 4, 4)), [(0, 0), (6, 6), (6, 6)]),
    "adjacent_windows": lambda random: random.normal(size=(300, 10)).ravel().cumsum().reshape(300, 10),
    "trips_end_to_end": lambda random: np.c_[(stops := random.random(301))[1:], stops[:-1], random.random((300, 6))],
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_data_is_held_out_at_random(name):
    x = ORDINARY[name](np.random.default_rng(0))
    np.savez("data.npz", x=x, y=np.arange(len(x)) % 2)
    auto, random = (federation(NPZ, {"partition": {"clients": 2, "hold_out": way}}) for way in ("auto", "random"))
    assert auto.split_digest() == random.split_digest()


@pytest.mark.parametrize("machines", [1, 10])
def test_windows_are_found_across_clients_and_among_series_that_take_turns(machines):
    random = np.random.default_rng(0)
    series = random.normal(size=(300 // machines + 5, machines))
    x = np.lib.stride_tricks.sliding_window_view(series, 6, axis=0).reshape(300, 6)
    np.savez("data.npz", x=x, y=np.arange(300) % 2, client=random.integers(3, size=300))
    found = federation(NPZ)
    assert len(found.train.rows) > 150 and not np.isin(x[found.test.rows], x[found.train.rows]).any()


def test_windows_that_come_class_by_class_keep_every_class():
    x = np.lib.stride_tricks.sliding_window_view(np.random.default_rng(0).normal(size=103), 4)
    np.savez("data.npz", x=x, y=np.arange(100) // 20, client=np.zeros(100))
    found = federation(NPZ)
    assert found.test.rows.tolist() == [row for row in range(100) if row % 20 >= 16]
    assert not np.isin(x[found.test.rows], x[found.train.rows]).any()


def test_an_oversampled_class_is_held_out_with_its_copies():
    x = np.random.default_rng(0).normal(size=(600, 3)).round(2)[np.r_[:500, np.arange(500, 600).repeat(5)]]
    np.savez("data.npz", x=x, y=np.arange(1000) // 500)
    found = federation(NPZ)
    assert not set(map(bytes, x[found.test.rows])) & set(map(bytes, x[found.train.rows]))
    assert len(found.test.rows) + len(found.train.rows) == 1000 and 0.35 < (found.test.rows >= 500).mean() < 0.65


def test_last_takes_the_end_of_any_samples():
    np.savez("data.npz", x=np.random.default_rng(0).random((20, 3)), y=np.arange(20) % 2, client=np.arange(20) // 10)
    found = federation(NPZ, {"partition": {"hold_out": "last", "validation_fraction": 0.1}})
    assert (found.test.rows.tolist(), found.validation.rows.tolist()) == ([8, 9, 18, 19], [7, 17])
    assert len(found.train.rows) == 14


def test_windows_that_leave_nothing_apart_are_refused():
    np.savez("data.npz", x=np.arange(20)[:, None] + np.arange(30), y=np.arange(20) % 2)
    with pytest.raises(BadInput, match=r"every one for training overlaps.* partition\.test_fraction"):
        federation(NPZ, {"partition": {"clients": 1}})
    with pytest.raises(BadInput, match=r"seen and unseen clients alike"):
        federation(NPZ, {"partition": {"clients": 2, "test_fraction": 0, "unseen_fraction": 0.5}})


@pytest.mark.parametrize("task", ["tokens", "classification"])
def test_the_vocabulary_is_that_of_the_training_samples(run, capsys, task):
    rows = [{"text": f"first{n} cat last{n}", "user": n % 4, "label": n % 2} for n in range(40)]
    pd.DataFrame(rows).to_json("rows.jsonl", orient="records", lines=True)
    layers = {
        "rounds": 1,
        "data": {"kind": "jsonl", "path": "rows.jsonl", "text": "text", "client": "user"},
        "partition": {"test_fraction": 0.4, "unseen_fraction": 0.25},
        "model": LSTM | {"task": task},
    }
    found = federation(layers)
    vocabulary = found.corpus.encoding["vocabulary"]
    assert vocabulary[2:] == sorted({word for row in found.train.rows for word in rows[row]["text"].split()})
    assert [vocabulary[token] for token in found.corpus.x[found.test.rows[0], :2]] == ["<unknown>", "cat"]
    result = run(layers, out="out")
    assert evaluate(capsys, "out")["test_loss"] == result.rounds.test_loss[1]

    pd.DataFrame([rows[row] for row in [*found.train.rows, *found.test.rows[::-1]]]).to_csv("copy.csv", index=False)
    again = evaluate(capsys, "out", "data.kind=csv", "data.path=copy.csv", "data.text=text")
    assert again["test_loss"] == pytest.approx(result.rounds.test_loss[1], abs=1e-6)


def test_the_start_of_a_next_character_sample_is_cut():
    found = federation(
        write_leaf({"a": "abcdefghij"}, 5), {"data": {"max_length": 2}, "partition": {"hold_out": "random"}}
    )
    vocabulary = found.corpus.encoding["vocabulary"]
    row = found.train.rows[0]
    assert "".join(vocabulary[token] for token in found.corpus.x[row]) == "abcdefghij"[row + 3 :][:2]


def test_labels_that_are_the_inputs_are_refused():
    x = np.random.default_rng(0).integers(1, 9, size=(20, 6))
    np.savez("data.npz", x=x, y=np.where(np.arange(6) < 2, -100, x))
    with pytest.raises(BadInput, match="every label is the input at its own position"):
        federation(NPZ, {"model": LSTM | {"task": "tokens"}, "partition": {"clients": 2}})


def site(seed, count=120):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.normal(size=(count, 3)).round(3), columns=["a", "b", "c"])
    rows["ward"] = random.choice(["east", "north", "west"], count)
    score = rows.a - rows.c + 2 * (rows.ward == "west")
    return rows.assign(label=np.array(["high", "low", "mid"])[np.digitize(score, [0, 1.5])])


SITES = {
    "rounds": 10,
    "data": {"kind": "csv", "path": "a.csv", "categorical": ["ward"]},
    "partition": {"clients": 2, "test_fraction": 0.3},
    "local": {"lr": 0.5},
}


@pytest.mark.parametrize("data", [{}, {"categorical": [], "exclude": ["ward"]}], ids=["categories", "numbers"])
@pytest.mark.parametrize("init", ["first", "first.pt"])
def test_starting_weights_meet_columns_and_labels_by_name(run, capsys, init, data):
    site(0).to_csv("a.csv", index=False)
    run(SITES, {"data": data}, out="first")
    assert main(["export", "first", "--model", "first.pt"]) == 0
    other = site(1).query("label != 'high' and ward != 'east'")
    other["split"] = np.where(np.arange(len(other)) % 2, "train", "test")
    other.iloc[:, ::-1].to_csv("b.csv", index=False)
    start = {"rounds": 1, "data": data | {"path": "b.csv", "split": "split"}, "model": {"init": init}}
    second = run(SITES, start, {"partition": {"test_fraction": 0}}, out="second")
    expected = evaluate(capsys, "first", "data.path=b.csv", "data.split=split")["test_loss"]
    assert second.rounds.test_loss[0] == pytest.approx(expected, abs=1e-6)
    other.query("split == 'test'").drop(columns="split").to_csv("c.csv", index=False)
    assert evaluate(capsys, "second", "data.path=c.csv")["test_loss"] == pytest.approx(second.rounds.test_loss[1])


def test_starting_weights_for_other_columns_or_labels_are_refused(run):
    site(0).to_csv("a.csv", index=False)
    run(SITES, {"rounds": 1}, out="first")
    start = {"rounds": 1, "data": {"path": "b.csv"}, "model": {"init": "first"}}
    site(1).rename(columns={"b": "d"}).to_csv("b.csv", index=False)
    with pytest.raises(BadInput, match=r"takes the columns a, b, c, ward, and this data has a, d.* data\.features"):
        run(SITES, start)
    site(1).replace("low", "zero").to_csv("b.csv", index=False)
    with pytest.raises(BadInput, match=r"none for zero.* data\.classes"):
        run(SITES, start)
    run(SITES, start, {"data": {"classes": ["high", "zero", "mid"]}})


def test_starting_weights_keep_their_vocabulary(run, capsys):
    for file, words in (("a.csv", ["bad", "good", "very"]), ("b.csv", ["awful", "bad", "good"])):
        texts = [" ".join(row) for row in np.random.default_rng(0).choice(words, (40, 9))]
        texts[-5:] = [f"very {text}" for text in texts[-5:]]  # a word that only the first run trains on
        pd.DataFrame({"text": texts, "label": [0, 1] * 20, "split": ["train"] * 30 + ["test"] * 10}).to_csv(file)
    data = {"kind": "csv", "path": "a.csv", "text": "text", "split": "split"}
    layers = {"rounds": 1, "data": data, "partition": {"clients": 2}, "model": LSTM}
    run(layers, out="first")
    second = run(layers, {"data": {"path": "b.csv"}, "model": {"init": "first"}})
    assert second.rounds.test_loss[0] == pytest.approx(evaluate(capsys, "first", "data.path=b.csv")["test_loss"])


def test_a_text_is_known_however_it_is_tokenized(run):
    texts = [" ".join(f"w{word}" for word in row) for row in np.random.default_rng(0).integers(900, size=(40, 6))]
    pd.DataFrame({"text": texts, "label": [0, 1] * 20}).to_csv("a.csv", index=False)
    data = {"kind": "csv", "path": "a.csv", "text": "text"}
    layers = {"rounds": 1, "data": data, "partition": {"clients": 2, "test_fraction": 0.3}, "model": LSTM}
    run(layers, out="first")
    with pytest.raises(BadInput, match=r"partition\.seed"):
        run(layers, {"seed": 1, "data": {"max_length": 4}, "model": {"init": "first"}})


def test_starting_weights_keep_their_standardization(run, capsys):
    site(0).to_csv("a.csv", index=False)
    scaled = {"rounds": 1, "data": {"normalize": "feature"}}
    run(SITES, scaled, out="first")
    site(1).eval("a = a + 3").assign(split=["train", "test"] * 60).to_csv("b.csv", index=False)
    start = {"data": {"path": "b.csv", "split": "split"}, "partition": {"test_fraction": 0}, "model": {"init": "first"}}
    expected = evaluate(capsys, "first", "data.path=b.csv", "data.split=split")["test_loss"]
    assert run(SITES, scaled, start).rounds.test_loss[0] == pytest.approx(expected)
    with pytest.raises(BadInput, match=r"were standardized\. Set data\.normalize"):
        run(SITES, start)


def test_new_samples_that_match_by_chance_are_scored(run, capsys):
    for seed, file in enumerate(("a.csv", "b.csv")):
        bits = np.random.default_rng(seed).integers(2, size=(100, 4))
        pd.DataFrame(bits, columns=["a", "b", "c", "label"]).to_csv(file, index=False)
    layers = (SITES, {"rounds": 1, "data": {"categorical": []}, "model": {"kind": "linear"}}, FLOAT64)
    first = run(*layers, out="first")
    rows = pd.read_csv("b.csv").to_numpy()
    bias, weight = (first.model[key] for key in sorted(first.model))
    right = (rows[:, :3] @ weight.T + bias).argmax(axis=1) == rows[:, 3]
    assert evaluate(capsys, "first", "data.path=b.csv")["test_accuracy"] == right.mean()
    run(*layers, {"data": {"path": "b.csv"}, "model": {"init": "first"}})
    pd.read_csv("a.csv").sort_values("label").to_csv("sorted.csv", index=False)
    assert evaluate(capsys, "first", "data.path=sorted.csv")["test_accuracy"] == first.rounds.test_accuracy[1]


def test_a_stored_run_knows_its_training_samples_from_its_data(run, capsys):
    shutil.copytree(STORED_FILES / "table_held_out", "old")
    visits = STORED_FILES / "visits.csv"
    pd.read_csv(visits).sort_values("age").to_csv("sorted.csv", index=False)
    with pytest.raises(BadInput, match=r"partition\.seed"):
        run(*SINCE_THE_FIRST_RELEASE["table_held_out"], FLOAT64, {"seed": 1, "model": {"init": "old"}})
    own = evaluate(capsys, "old", f"data.path={visits}")
    moved_here("old/checkpoint.h5", visits)
    assert evaluate(capsys, "old", "data.path=sorted.csv") == pytest.approx(own)


def moved_here(file, data):
    """Only the data's place has changed since the run was stored."""
    stored = read_checkpoint(Path(file))
    config = json.loads(stored.attributes["config"])
    config["data"]["path"] = str(data)
    Path(file).unlink()
    write_checkpoint(Path(file), {**stored.attributes, "config": json.dumps(config)}, stored.arrays, [])
