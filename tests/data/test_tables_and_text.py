"""Categories, gaps, a file for each client, text and folders of images."""

import json
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from cases import FLOAT64
from helpers import assert_close, layered
from PIL import Image

from mpifed import BadInput
from mpifed.data.federation import federate, with_partition_resolved
from mpifed.parallel.world import World
from mpifed.rounds.shared_data import shared_corpus

PEOPLE = pd.DataFrame(
    {
        "id": [7, 3, 9, 1, 4],
        "age": [20, None, 40, 60, 1000],
        "colour": ["red", "blue", None, "red", "green"],
        "label": [0, 1, 0, 1, 0],
        "split": ["train"] * 4 + ["test"],
    }
)
ENCODING = {"exclude": ["id"], "split": "split", "categorical": "auto", "missing": "mean"}
ONE = {"rounds": 1, "partition": {"clients": 1}}


def federation_of(data, *layers):
    experiment = layered({"data": data}, FLOAT64, *layers)
    _, corpus = shared_corpus(experiment, World(), nullcontext, {})
    return federate(with_partition_resolved(experiment, corpus), corpus)


def saved(frame, kind, path="table"):
    writers = {
        "csv": frame.to_csv,
        "parquet": frame.to_parquet,
        "jsonl": partial(frame.to_json, orient="records", lines=True),
    }
    path = f"{path}.{kind}"
    writers[kind](path, index=False)
    return {"kind": kind, "path": path}


KINDS = pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])


@KINDS
def test_gaps_and_categories_come_from_training_samples(kind):
    corpus = federation_of(saved(PEOPLE, kind) | ENCODING, ONE).corpus
    assert corpus.encoding["columns"] == ["age", "colour=(missing)", "colour=blue", "colour=red"]
    assert corpus.x.tolist() == [[20, 0, 0, 1], [40, 0, 1, 0], [40, 1, 0, 0], [60, 0, 0, 1], [1000, 0, 0, 0]]
    dropped = federation_of(saved(PEOPLE, kind) | ENCODING | {"missing": "drop"}, ONE).corpus
    assert dropped.x.tolist() == [[20, 1], [60, 1], [1000, 0]] and "2 of 5 rows are dropped" in dropped.notes[-1]


def test_held_out_samples_play_no_part_in_a_mean():
    frame = pd.DataFrame({"a": [None, *2.0 ** np.arange(19)], "label": [0, 1] * 10})
    federation = federation_of(saved(frame, "csv") | {"missing": "mean"}, ONE, {"partition": {"test_fraction": 0.5}})
    assert federation.corpus.x[0, 0] == pytest.approx(frame.a[federation.train.rows].mean())


def test_a_table_as_people_save_it():
    clean = federation_of(saved(PEOPLE, "csv") | ENCODING, ONE).corpus
    Path("typed.csv").write_text(
        "Survey of 2024\n\nID;Age;COLOUR;Label;Split\n7;20,0;Red;0;train\n\n3;?; blue ;1;Train\n"
        "9;40;NA;0;train\n1;60;RED;1;train\n4;1000;green;0;TEST\n",
        "utf-16",
    )
    assert federation_of({"kind": "csv", "path": "typed.csv"} | ENCODING, ONE).corpus.x.tolist() == clean.x.tolist()


@KINDS
def test_a_file_for_each_client(kind):
    Path("sites").mkdir()
    saved(PEOPLE[:2], kind, "sites/test_site")
    saved(PEOPLE[2:].iloc[:, ::-1].rename(columns=str.upper), kind, "sites/north")
    federation = federation_of({"kind": kind, "path": "sites", "client_per_file": True} | ENCODING)
    assert federation.names.tolist() == [b"north", b"test_site"] and federation.train.sizes.tolist() == [2, 2]
    assert federation.corpus.x[federation.train.rows, -1].tolist() == [40, 60, 20, 40]


@KINDS
def test_several_label_columns(kind):
    frame = pd.DataFrame({"x": [1.5, 2, 3], "a": [0, 1, 1], "b": [1, 1, 0]})
    corpus = federation_of(saved(frame, kind) | {"label": ["b", "a"]}, ONE, {"model": {"task": "multilabel"}}).corpus
    assert corpus.y.tolist() == [[1, 0], [1, 1], [0, 1]] and corpus.x.shape == (3, 1)


@pytest.mark.parametrize(
    ("kind", "keys", "reason"),
    [
        ("csv", {"missing": "refuse"}, r"line 3: age is missing\. Fill it in, or set data\.missing"),
        ("jsonl", {"missing": "refuse", "categorical": []}, "column age, line 2: the value is missing"),
        ("parquet", {"categorical": []}, r"sample 0: colour is 'red', not a number\. List it in data\.categorical"),
        ("csv", {"categorical": ["color"]}, "Did you mean colour"),
        ("csv", {"exclude": ["ids"]}, "Did you mean id"),
        ("csv", {"client_per_file": True}, "needs a folder"),
        ("csv", {"text": "colour"}, "is the only input"),
        ("csv", {"tokenizer": "words"}, "holds no text"),
    ],
)
def test_refusals(kind, keys, reason):
    with pytest.raises(BadInput, match=reason):
        federation_of(saved(PEOPLE, kind) | ENCODING | keys, ONE)


def test_a_typo_among_numbers_is_no_category():
    frame = pd.DataFrame({"age": [*range(20, 29), "3O"], "label": [0, 1] * 5})
    with pytest.raises(BadInput, match="line 11: age is '3O', where it mostly holds numbers"):
        federation_of(saved(frame, "csv") | {"categorical": "auto"}, ONE)


def decoded(corpus, values):
    return [[corpus.encoding["vocabulary"][token] for token in row if token > 0] for row in values.tolist()]


@KINDS
def test_text_by_words_and_by_characters(kind):
    frame = pd.DataFrame(
        {"text": ["It's good, GOOD", "bad\nfilm", "good day"], "label": [1, 0, 1], "split": ["train", "train", "test"]}
    )
    data = saved(frame, kind) | {"text": "text", "split": "split"}
    corpus = federation_of(data, ONE).corpus
    assert decoded(corpus, corpus.x) == [["it's", "good", ",", "good"], ["bad", "film"], ["good", "<unknown>"]]
    corpus = federation_of(
        data | {"tokenizer": "characters", "max_length": 9}, ONE, {"model": {"task": "tokens"}}
    ).corpus
    assert ["".join(row) for row in decoded(corpus, corpus.x)[:2]] == ["It's goo", "bad\nfil"]
    assert ["".join(row) for row in decoded(corpus, corpus.y)[:2]] == ["t's good", "ad\nfilm"]
    assert corpus.y[1, -1] == -100 and corpus.outputs == len(corpus.encoding["vocabulary"])


def test_an_accent_is_one_character_however_it_is_stored():
    frame = pd.DataFrame({"text": ["caf\u00e9", "cafe\u0301"], "label": [0, 1]})
    first, second = federation_of(saved(frame, "jsonl") | {"text": "text"}, ONE).corpus.x
    assert first == second


def test_leafs_and_tffs_text(run):
    def leaf(x, y):
        Path("leaf.json").write_text(json.dumps({"users": ["a"], "user_data": {"a": {"x": x, "y": y}}}))
        return {"kind": "leaf", "path": "leaf.json"}

    data = leaf(["to b", "o be"], ["e", " "])
    plays = federation_of(data).corpus
    assert decoded(plays, plays.x) == [[*"to b"], [*"o be"]] and plays.classes == [" ", "e"]
    run({"rounds": 1, "data": data, "model": {"kind": "lstm"}})
    with pytest.raises(BadInput, match="text, which linear cannot read"):
        run({"data": data})
    plays = federation_of(data, {"model": {"task": "tokens"}}).corpus
    assert decoded(plays, plays.y) == [[*"o be"], [*" be "]]
    tweets = federation_of(leaf([["1", "Mon", "NO_QUERY", "a", text] for text in ("So glad", "sad")], [1, 0])).corpus
    assert decoded(tweets, tweets.x) == [["so", "glad"], ["sad"]]

    with h5py.File("plays_train.h5", "w") as file:
        file["examples/LEAR/snippets"] = [b"Howl", b""]
        file["examples/FOOL/snippets"] = [b"No"]
    data = {"kind": "tff", "path": "plays_train.h5"}
    plays = federation_of(data, {"model": {"task": "tokens"}}).corpus
    assert decoded(plays, plays.y) == [["o"], [*"owl"]]
    with pytest.raises(BadInput, match="text without labels"):
        federation_of(data)


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_rows_of_tokens(kind):
    frame = pd.DataFrame({"ids": [[4, 5, 6], [7]], "label": [[5, 6, 7], [2]]})
    corpus = federation_of(saved(frame, kind), ONE, {"model": {"task": "tokens"}}).corpus
    assert (corpus.x.tolist(), corpus.y.tolist()) == ([[4, 5, 6], [7, 0, 0]], [[5, 6, 7], [2, -100, -100]])


def test_a_folder_of_images(run):
    pixels = np.random.default_rng(0).integers(256, size=(3, 6, 8, 3), dtype=np.uint8)
    images = {"Train/cat/a.PNG": pixels[0], "Train/dog/b.png": pixels[1, ..., 0], "test/dog/deep/c.bmp": pixels[2]}
    for name, values in images.items():
        Path("pets", name).parent.mkdir(parents=True)
        Image.fromarray(values).save(Path("pets", name))
    Path("pets/Train/cat/Thumbs.db").touch()
    federation = federation_of(data := {"kind": "image_folder", "path": "pets"}, ONE)
    pixels[1] = pixels[1, ..., :1]
    assert (federation.corpus.x == pixels.transpose(0, 3, 1, 2)).all() and federation.corpus.scale == 1 / 255
    assert federation.corpus.classes == ["cat", "dog"] and federation.common_test.tolist() == [2]

    Image.new("RGB", (5, 5), (9, 9, 9)).save("pets/test/dog/small.png")
    with pytest.raises(BadInput, match=r"small\.png is \(5, 5\), but .* Set data\.image_size"):
        federation_of(data, ONE)
    resized = federation_of(data | {"image_size": [4, 7]}, ONE).corpus.x
    assert resized.shape == (4, 3, 4, 7) and (resized[-1] == 9).all()


@pytest.mark.parametrize("augment", [True, "reflect"])
@pytest.mark.parametrize(
    ("dtype", "shape"), [("float64", (2, 9, 7)), ("int16", (9, 7)), ("uint8", (3, 5, 11)), ("uint8", (6, 37))]
)
def test_any_images_can_be_augmented(run, dtype, shape, augment):
    np.savez("images.npz", x=np.random.default_rng(0).uniform(0, 9, (12, *shape)).astype(dtype), y=np.arange(12) % 2)
    settings = (ONE, FLOAT64, {"data": {"kind": "npz", "path": "images.npz"}})
    compiled, single = (
        run(*settings, {"data": {"augment": augment}, "run": {"engine": it}}) for it in ("compiled", "single")
    )
    assert_close(compiled.model, single.model)
    assert not np.allclose(compiled.model["weight"], run(*settings).model["weight"])
