"""With next-token targets, a model that sees later tokens is refused. Under other targets it may look ahead."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from mpifed import BadInput

SETTINGS = {"rounds": 1, "partition": {"clients": 2, "test_fraction": 0.2}, "model": {"task": "tokens"}}
ROWS = np.random.default_rng(0).integers(1, 9, size=(24, 13))


class Reader(nn.Module):
    """`mix(self, x)` joins the positions of [batch, positions, width]."""

    def __init__(self, mix):
        super().__init__()
        self.embedding = nn.Embedding(9, 8)
        self.head = nn.Linear(8, 9)
        self.mix = mix
        self.both_ways = nn.LSTM(8, 4, batch_first=True, bidirectional=True)
        self.attention = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, ids, style=None):
        return self.head(self.mix(self, ids @ self.embedding.weight if ids.ndim == 3 else self.embedding(ids)))


def attending(allowed):
    def mix(net, x):
        places = torch.arange(x.shape[1])
        return net.attention(x, ~allowed(places[:, None], places))

    return mix


PEEKING = {
    "a bidirectional LSTM": lambda net, x: net.both_ways(x)[0],
    "attention without a mask": lambda net, x: net.attention(x),
    "a mask that is off by one": attending(lambda query, key: key <= query + 1),
    "attention within blocks": attending(lambda query, key: key // 2 <= query // 2),
    "a centred window": lambda net, x: functional.avg_pool1d(x.mT, 3, 1, 1).mT,
    "a gate that starts shut": lambda net, x: x + net.gate * x.roll(-1, 1),
}
CAUSAL = attending(lambda query, key: key <= query)


def ragged():
    rows = [row[: 4 + number % 9].tolist() for number, row in enumerate(ROWS)]
    return {"x": [row[:-1] for row in rows], "y": [row[1:] for row in rows]}


NEXT_TOKENS = {
    "whole rows": {"x": ROWS[:, :-1], "y": ROWS[:, 1:]},
    "unequal rows": ragged(),
    "rolled rows": {"x": ROWS, "y": np.roll(ROWS, -1, axis=1)},
    "answers alone": {"x": ROWS[:, :-1], "y": np.where(np.arange(12) < 7, -100, ROWS[:, 1:])},
    "one-hot": {"x": np.eye(9)[ROWS[:, :-1]], "y": ROWS[:, 1:]},
    "two inputs": {"x": {"style": ROWS[:, :2], "ids": ROWS[:, :-1]}, "y": ROWS[:, 1:]},
}


@pytest.mark.parametrize("name", PEEKING)
def test_a_model_that_sees_later_tokens_is_refused(run, name):
    with pytest.raises(BadInput, match="outputs depend on later tokens"):
        run(SETTINGS, data=NEXT_TOKENS["whole rows"], model=lambda *_: Reader(PEEKING[name]))


@pytest.mark.parametrize("form", NEXT_TOKENS)
def test_next_tokens_are_known_in_any_form(run, form):
    run(SETTINGS, data=NEXT_TOKENS[form], model=lambda *_: Reader(CAUSAL))
    with pytest.raises(BadInput, match="outputs depend on later tokens"):
        run(SETTINGS, data=NEXT_TOKENS[form], model=lambda *_: Reader(PEEKING["a bidirectional LSTM"]))


@pytest.mark.parametrize(
    "data",
    [
        {"x": ROWS[:, :-1], "y": ROWS[:, 1:] % 3},
        {"x": ROWS[:, :-1], "y": np.where(np.arange(12) < 11, -100, ROWS[:, 1:])},
        {"x": np.where(ROWS == 8, 5, 0), "y": np.where(ROWS == 8, 1, 0)},
    ],
    ids=["tags", "one token after the input", "mostly blank"],
)
def test_other_targets_allow_looking_ahead(run, data):
    run(SETTINGS, data=data, model=lambda *_: Reader(PEEKING["a bidirectional LSTM"]))


def test_a_model_that_drops_the_last_token_itself_is_checked_too(run):
    data = {"x": ROWS, "y": ROWS[:, 1:]}
    run(SETTINGS, data=data, model=lambda *_: Reader(lambda net, x: CAUSAL(net, x[:, :-1])))
    with pytest.raises(BadInput, match="outputs depend on later tokens"):
        run(SETTINGS, data=data, model=lambda *_: Reader(lambda net, x: x[:, 1:]))


def test_a_prompt_that_does_not_count_may_be_read_both_ways(run):
    mix = attending(lambda query, key: (key <= query) | (key <= 7))
    run(SETTINGS, data=NEXT_TOKENS["answers alone"], model=lambda *_: Reader(mix))
