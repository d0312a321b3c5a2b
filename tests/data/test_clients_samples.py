"""What a client gets: its held-out samples, their statistics, its batches and their augmentation."""

import numpy as np
import pytest
import torch
from helpers import layered
from torch.nn import functional

from mpifed.parallel.world import World
from mpifed.randomness import derive, shuffles
from mpifed.rounds.assembly import set_up
from mpifed.rounds.worker import Worker
from mpifed.schedule.factory import planned_rounds


def problem_of(*layers, **arrays):
    if arrays:
        np.savez("data.npz", **arrays)
        layers = ({"data": {"kind": "npz", "path": "data.npz"}}, *layers)
    return set_up(layered({"run": {"device": "cpu"}}, *layers), World())


def test_synthetic_is_the_published_instance():
    federation = problem_of({"data": {"clients": 100, "alpha": 0.5, "beta": 0.5, "size_scale": 5}}).federation
    sizes = federation.train.sizes + federation.test.sizes
    assert sizes[:4].tolist() == [9545, 855, 2180, 24380] and sizes.sum() == 205_795
    assert federation.corpus.x[0, :2] == pytest.approx([-0.17788088, 2.02323045])


@pytest.mark.parametrize("normalize", ["channel", "feature"])
def test_held_out_samples_are_apart_and_outside_the_statistics(normalize):
    x = np.random.default_rng(0).normal(1000, [[[1]], [[5]]], (200, 2, 3, 3))
    partition = {"kind": "iid", "clients": 4, "test_fraction": 0.2}
    without, federation = (
        problem_of(
            {"data": {"normalize": normalize}, "partition": partition | more}, x=x, y=np.arange(200) % 2
        ).federation
        for more in ({}, {"validation_fraction": 0.1})
    )
    parts = (federation.train, federation.validation, federation.test)
    assert [part.sizes.tolist() for part in parts] == [[35] * 4, [5] * 4, [10] * 4]
    assert sorted(np.concatenate([part.rows for part in parts])) == list(range(200))
    assert (without.test.rows == federation.test.rows).all()
    train = x[federation.train.rows]
    axes = (0, 2, 3) if normalize == "channel" else 0
    np.testing.assert_allclose(np.squeeze(federation.standardization), [train.mean(axes), train.std(axes)], rtol=1e-4)


def test_shuffles_are_uniform():
    orders = shuffles(derive(0, np.arange(48_000)), np.full(48_000, 4)).reshape(-1, 4)
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24 and ((counts - 2000) ** 2 / 2000).sum() < 50  # chi-squared, 23 degrees, p = 0.001


def test_a_shuffle_does_not_depend_on_how_many_are_made_with_it():
    keys = derive(0, np.arange(2**16))
    sizes = np.r_[2**16, np.full(2**16 - 1, 3)]
    apart = np.r_[shuffles(keys[:1], sizes[:1]), shuffles(keys[1:], sizes[1:])]
    assert np.array_equal(shuffles(keys, sizes), apart)


def batches_of(setup):
    jobs = next(planned_rounds(setup.policy, 1)).used
    return [batch for (batch,) in Worker(setup, World()).loader.steps(jobs)]


@pytest.mark.parametrize("window", [2**17, 24])
def test_an_epoch_is_a_fresh_shuffle_with_a_short_last_batch(monkeypatch, window):
    monkeypatch.setattr("mpifed.engine.loader._SAMPLES_AT_ONCE", window)
    setup = problem_of(
        {"local": {"batch_size": 5}, "work": {"epochs": 2}}, x=np.arange(13), y=np.arange(13) % 2, client=np.zeros(13)
    )
    seen = [batch.inputs[0, : batch.counts[0], 0].tolist() for batch in batches_of(setup)]
    assert list(map(len, seen)) == [5, 5, 3] * 2
    first, second = np.concatenate(seen).reshape(2, 13).tolist()
    assert sorted(first) == sorted(second) == list(range(13)) and first != second


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_augmentation_is_a_padded_crop_and_a_flip(mode):
    image = torch.arange(1.0, 201).view(2, 10, 10)
    setup = problem_of(
        {"local": {"batch_size": 3000}}, x=image.expand(3000, -1, -1, -1), y=np.arange(3000) % 2, client=np.zeros(3000)
    )
    store = Worker(setup, World()).loader.store
    rows = torch.arange(3000)[None]
    store.augments = True
    store.reflects = mode == "reflect"
    crops = [
        functional.pad(image, (4,) * 4, mode)[:, top : top + 10, left : left + 10]
        for top in range(9)
        for left in range(9)
    ]
    expected = torch.stack([*crops, *(crop.flip(2) for crop in crops)])
    assert torch.equal(store.inputs(rows, np.array([5], np.uint64))[0].unique(dim=0), expected.unique(dim=0))
    assert (store.inputs(rows, None) == image).all()


def test_a_client_without_samples_is_never_asked_but_is_evaluated(run):
    np.savez(
        "data.npz",
        x=np.eye(4),
        y=[0, 1, 0, 1],
        client=[0, 0, 2, 2],
        x_test=np.eye(4),
        y_test=[0, 1, 0, 1],
        client_test=[0, 1, 1, 2],
    )
    result = run(
        {"rounds": 2, "data": {"kind": "npz", "path": "data.npz"}, "algorithm": {"kind": "perfedavg", "inner_lr": 0.1}}
    )
    assert result.clients.samples.tolist() == [2, 0, 2] and set(result.updates.client) == {0, 2}
    assert result.clients.personal_accuracy[1] == result.clients.test_accuracy[1]
