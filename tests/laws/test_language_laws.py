"""The laws of held-out samples and of users' files, for instructions and for packed texts."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from helpers import layered
from language_cases import random_texts, write_rows

from mpifed import BadInput
from mpifed.cli.main import main
from mpifed.parallel.world import World
from mpifed.rounds.assembly import set_up

LSTM = {
    "rounds": 1,
    "partition": {"kind": "iid", "clients": 2, "test_fraction": 0.3},
    "model": {"kind": "lstm", "embedding": 16, "hidden": [32]},
    "algorithm": {"kind": "fedavg"},
    "local": {"kind": "adamw", "lr": 0.03, "batch_size": 100},
    "run": {"device": "cpu", "eval_every": 0},
}
ANSWERS = {"prompt": "{question} ?", "answer": "answer"}
PACKED = {"text": "question", "pack": True, "max_length": 5}


def chance_rows(count=120):
    answers = np.random.default_rng(1).choice(list("abcd"), count).tolist()
    questions = random_texts(count, shortest=6, longest=8)
    return [{"question": question, "answer": answer} for question, answer in zip(questions, answers, strict=True)]


def federation_of(*layers):
    return set_up(layered(LSTM, *layers), World()).federation


def words_of(federation, row):
    """Return a row's first input and its targets."""
    corpus = federation.corpus
    tokens = [corpus.x[row, 0], *corpus.y[row][corpus.y[row] >= 0]]
    return [corpus.encoding["vocabulary"][token] for token in tokens]


def test_answers_of_pure_chance_score_chance_even_if_every_row_stands_twice(run):
    data = write_rows("rows.jsonl", 2 * chance_rows()) | ANSWERS
    last = run(LSTM, {"rounds": 12, "data": data, "work": {"epochs": 6}}).rounds.iloc[-1]
    assert last.train_loss < 0.25
    assert last.test_accuracy < (1 + 0.25 + 3.5 * math.sqrt(0.25 * 0.75 / 30)) / 2  # Each answer's end is certain.


def test_packing_keeps_every_token_with_its_text_its_client_and_its_split():
    """Each text repeats one word of its own, so a row tells whose tokens it holds."""
    lengths = np.random.default_rng(0).integers(1, 13, 60).tolist()
    rows = [{"question": f"w{number} " * length, "site": number % 4} for number, length in enumerate(lengths)]
    data = write_rows("rows.jsonl", rows) | PACKED | {"client": "site"}
    shares = {"kind": "natural", "test_fraction": 0.3, "validation_fraction": 0.2, "unseen_fraction": 0.25}
    federation = set_up(layered(LSTM | {"partition": shares}, {"data": data}), World()).federation

    texts = federation.unpacked
    text_of_row = np.repeat(np.arange(60), [n // 5 + 1 for n in lengths])
    trained = {f"w{number}" for number in text_of_row[texts.train.rows]}
    assert set(federation.corpus.encoding["vocabulary"]) == {"<padding>", "<unknown>", "<end>", *trained}
    for split in ("train", "validation", "test", "unseen"):
        for client in np.arange(4)[:, None]:
            expected = []
            for number in text_of_row[getattr(texts, split).rows_of(client)]:
                expected += [f"w{number}" if split == "train" else "<unknown>"] * lengths[number] + ["<end>"]
            cut = [expected[first : first + 5] for first in range(0, len(expected) - 1, 5)]
            assert [words_of(federation, row) for row in getattr(federation, split).rows_of(client)] == cut
    assert np.allclose(federation.shares * federation.train.sizes.sum(), federation.train.sizes)


@pytest.mark.parametrize(
    ("keys", "change"), [(ANSWERS, "data.prompt=question"), (PACKED, "data.max_length=6")], ids=["answers", "packed"]
)
def test_a_saved_model_knows_what_it_was_trained_on(run, capsys, keys, change):
    layers = (LSTM, {"data": write_rows("rows.jsonl", chance_rows()) | keys})
    trained = run(*layers, out="trained").rounds.test_loss[1]
    assert main(["evaluate", "trained", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["test_loss"] == trained

    write_rows("reversed.jsonl", chance_rows()[::-1])
    assert main(["evaluate", "trained", "data.path=reversed.jsonl", change]) == 0
    assert "trained on 84 of these 120" in capsys.readouterr().err

    assert run(*layers, {"model": {"init": "trained"}}).rounds.test_loss[0] == trained
    with pytest.raises(BadInput, match=r"partition\.seed"):
        run(*layers, {"seed": 1, "model": {"init": "trained"}})


def test_running_text_cannot_be_scored_after_it_is_cut_another_way(run, capsys):
    Path("play.txt").write_text("\n".join(random_texts(40)))
    layers = (LSTM, {"data": {"kind": "text", "path": "play.txt", "pack": True, "max_length": 5}})
    run(*layers, out="trained")
    for keys in (["data.max_length=6"], ["data.pack=false"]):
        assert main(["evaluate", "trained", *keys]) == 2
        assert "Cut the text as before" in capsys.readouterr().err
    with pytest.raises(BadInput, match="Cut the text as before"):
        run(*layers, {"data": {"max_length": 6}, "model": {"init": "trained"}})


def test_answers_that_are_missing_or_cut_off_are_counted_and_named():
    rows = [{"question": "a b", "answer": answer} for answer in ("x", None, " ", 4, "x y z")]
    rows += 2 * [{"question": "a b c d", "answer": "x"}]
    data = write_rows("rows.jsonl", rows) | ANSWERS | {"max_length": 5}
    federation = federation_of({"data": data, "partition": {"test_fraction": 0}})
    assert [words_of(federation, row)[1:] for row in range(3)] == [["x", "<end>"], ["4", "<end>"], ["x", "y"]]
    assert len(federation.corpus.y) == 3
    said = " ".join([*federation.corpus.notes, *federation.corpus.warnings])
    assert "want of an answer: 2 in all, line 2, 3." in said
    assert "the whole answer is cut off after 5 tokens: 2 in all, line 6, 7." in said
    assert "1 of 3 samples are cut after 5 tokens" in said


def test_a_pair_of_words_is_cut_at_its_longer_text():
    rows = [{"one": "a b c d e", "two": two, "label": label} for label, two in enumerate(("x", "x y z"))]
    data = write_rows("rows.jsonl", rows) | {"text": ["one", "two"], "max_length": 5}
    corpus = federation_of({"data": data, "partition": {"test_fraction": 0}}).corpus
    assert ["".join(corpus.encoding["vocabulary"][token] for token in row) for row in corpus.x] == [
        "abc<end>x",
        "ab<end>xy",
    ]


REFUSALS = {
    "go together": {"prompt": "question"},
    "both give the text": ANSWERS | {"text": "question"},
    "an answer in its own prompt": ANSWERS | {"prompt": "{question} {Answer}"},
    "braces of its own": ANSWERS | {"prompt": '{"question": 1} {question}'},
    "has no column query": ANSWERS | {"prompt": "{{{query}}}"},
    "cut answers off from their prompts": ANSWERS | {"pack": True, "max_length": 9},
    "Set that too": {"text": "question", "pack": True},
    "all 120 answers begin after 4 tokens": ANSWERS | {"max_length": 4},
    "line 1: question holds no chat": {"messages": "question"},
    "Name it as data.messages": {"text": "chat", "label": "answer"},
    "words has none": {"messages": "chat"},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    chat = {"chat": [{"role": "assistant", "content": "a"}]}
    with pytest.raises(BadInput, match=message):
        federation_of({"data": write_rows("rows.jsonl", [row | chat for row in chance_rows()]) | REFUSALS[message]})
