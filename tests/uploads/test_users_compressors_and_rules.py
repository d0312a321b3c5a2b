"""A user's compressor or rule can do whatever a built-in one can, and its mistakes get a message."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from cases import BLOBS, NINE
from helpers import assert_same_bits, own

from mpifed import BadInput
from mpifed.randomness import generator

COPIES_OF_BUILT_INS = """
import math

import numpy as np
import torch


class LowRank:
    def __init__(self, rank):
        self.rank = rank
        self.matrices = []

    def prepare(self, shapes, error_feedback):
        offset = 0
        for shape in shapes.values():
            if len(shape) == 2 and self.rank * sum(shape) < math.prod(shape):
                self.matrices.append((offset, shape))
            offset += math.prod(shape)

    def upload_bytes(self, size, value_bytes):
        return value_bytes * (size - sum(math.prod(shape) - self.rank * sum(shape) for _, shape in self.matrices))

    def compress(self, vector, random):
        sent = torch.tensor(vector, dtype=torch.float64)
        for offset, shape in self.matrices:
            matrix = sent[offset : offset + math.prod(shape)].view(shape)
            basis = torch.linalg.qr(matrix @ torch.tensor(random.standard_normal((shape[1], self.rank)))).Q
            matrix.copy_(basis @ (basis.T @ matrix))
        return sent.numpy()


class RandomHalf:
    def prepare(self, shapes, error_feedback):
        self.scale = 1 if error_feedback else 2

    def upload_bytes(self, size, value_bytes):
        return value_bytes * size // 2 + 8

    def compress(self, vector, random):
        ranks = random.random_sample(len(vector)).argsort().argsort()
        return np.where(ranks < len(vector) // 2, self.scale * vector, 0)


class MultiKrum:
    def combine(self, updates):
        n = len(updates)
        f = max(0, min(updates.tolerate, (n - 3) // 2))
        scores = np.sort(updates.squared_distances())[:, 1 : 1 + max(1, n - f - 2)].sum(axis=1)
        weights = np.isin(range(n), np.argsort(scores, kind="stable")[: n - f]) / (n - f)
        updates.record_weights(weights)
        return updates.weighted_sum(weights)


class CenteredClipping:
    def __init__(self, radius):
        self.radius = radius

    def combine(self, updates):
        weights = self.radius / np.maximum(updates.distances_to(updates.previous), self.radius) / len(updates)
        updates.record_weights(weights)
        return updates.previous * (1 - weights.sum()) + updates.weighted_sum(weights)
"""


def copy_of(name, **args):
    """Return the settings that choose one of the copies."""
    Path("copies.py").write_text(COPIES_OF_BUILT_INS)
    return {"kind": "python", "factory": f"copies.py:{name}", "args": args}


@pytest.fixture
def same_draws(monkeypatch):
    """A user's compressor spends its generator's first draw on seeding the global ones. This leaves it unspent."""

    def generator_for(key):
        random = generator(key)
        return SimpleNamespace(
            randint=lambda _: 0, random_sample=random.random_sample, standard_normal=random.standard_normal
        )

    monkeypatch.setattr("mpifed.uploads.compression.stage.generator", generator_for)


@pytest.mark.usefixtures("same_draws")
@pytest.mark.parametrize("error_feedback", [False, True])
@pytest.mark.parametrize(
    ("built_in", "name", "args"),
    [({"kind": "low_rank", "rank": 2}, "LowRank", {"rank": 2}), ({"kind": "random_k", "share": 0.5}, "RandomHalf", {})],
)
def test_a_copied_compressor_gives_the_same_model_bytes_and_errors(run, built_in, name, args, error_feedback):
    settings = (BLOBS, NINE, {"compression": {"error_feedback": error_feedback}})
    original = run(*settings, {"compression": built_in})
    copy = run(*settings, {"compression": copy_of(name, **args)})
    assert_same_bits(original.folder, copy.folder)


@pytest.mark.parametrize(
    ("built_in", "name", "args"),
    [
        ({"kind": "multi_krum"}, "MultiKrum", {}),
        ({"kind": "centered_clipping", "radius": 0.05}, "CenteredClipping", {"radius": 0.05}),
    ],
)
def test_a_copied_rule_gives_the_same_model_and_coefficients(run, built_in, name, args):
    settings = (BLOBS, NINE, {"aggregator": {"tolerate": 2, "mixing": True}})
    original = run(*settings, {"aggregator": built_in})
    copy = run(*settings, {"aggregator": copy_of(name, **args)})
    assert original.updates.coefficient.equals(copy.updates.coefficient)
    assert_same_bits(original.folder, copy.folder)


def test_a_missing_method_is_named(run):
    with pytest.raises(BadInput, match="no method compress"):
        run(BLOBS, {"compression": {"kind": "python", "factory": own("RandomHalf")}})


@pytest.mark.parametrize(
    ("section", "methods", "reason"),
    [
        ("compression", "upload_bytes = lambda *_: 9; compress = lambda self, v, r: v[1:]", "shaped like its vector"),
        ("compression", "upload_bytes = compress = lambda *_: None", "Return a number of bytes"),
        ("compression", "upload_bytes = compress = prepare = lambda *_: 1 / 0", r"Part.prepare failed \(ZeroDivision"),
        ("aggregator", "combine = lambda self, u: u.by_coordinate(lambda rows: rows.mean(1))", "Reduce over axis 0"),
        ("aggregator", "combine = lambda self, u: u.distances_to(0)", "one number for each parameter"),
        ("aggregator", "combine = lambda self, u: 1 / 0", r"Part.combine failed \(ZeroDivisionError"),
        ("cohort", "select = lambda self, choice: [7]", "clients of choice.online"),
        ("cohort", "select = lambda self, choice: choice.online > 1", "clients of choice.online"),
        ("cohort", "select = lambda *_: [0]; remember = lambda self, memory, _: memory.update(a={})", "keeps 'a'"),
    ],
)
def test_mistakes_in_a_users_part(run, tmp_path, section, methods, reason):
    (tmp_path / "part.py").write_text(f"class Part: {methods}")
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, {section: {"kind": "python", "factory": "part.py:Part"}})
