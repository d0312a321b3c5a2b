"""Samples, models and algorithms for the tests of exports."""

import numpy as np
from helpers import SUPPORT

import mpifed

CLIENTS = 2
DITTO = {"kind": "ditto", "lam": 0.1}


def targets_for(x, task, random):
    match task:
        case "classification":
            return np.arange(len(x)) % 3
        case "regression":
            return random.normal(size=(len(x), 2))
        case "multilabel":
            return random.integers(2, size=(len(x), 4))
        case "tokens":
            return np.roll(x, -1, axis=1)
        case "tags":
            return x % 3
        case "segmentation":
            return random.integers(3, size=(len(x), *x.shape[2:]))


def samples(inputs, task):
    """Return six samples of each client for training, for validation and for the test."""
    random = np.random.default_rng(0)
    data = {}
    for suffix in ("", "_validation", "_test"):
        count = 6 * CLIENTS
        if inputs == "tokens":
            x = random.integers(1, 11, size=(count, 6))
            x[:, -1] = 11  # BART classifies at its EOS
        else:
            x = 2 + 3 * random.normal(size=(count, *inputs))
        data |= {f"x{suffix}": x, f"y{suffix}": targets_for(x, task, random), f"client{suffix}": np.arange(count) // 6}
    return data


class KeepingDitto(mpifed.Algorithm):
    client_state = ("mine",)
    personal = True
    gradients_per_step = 2

    def train(self, block):
        delta = block.descend() - block.start
        with block.own_buffers():
            mine = block.descend(block.state("mine", default=block.start), pull=0.1)
        return mpifed.Update(delta, state={"mine": mine})

    def personalize(self, block):
        return block.state("mine", default=block.start)


class Mixing(KeepingDitto):
    def personalize(self, block):
        return (super().personalize(block) + block.start) / 2


def users_model(task, **args):
    return {"kind": "python", "factory": f"{SUPPORT / 'plain_scoring.py'}:ByPosition", "args": {"task": task, **args}}


def users_algorithm(name):
    return {"algorithm": {"kind": "python", "factory": f"{__file__}:{name}"}}
