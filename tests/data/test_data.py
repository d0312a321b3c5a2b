"""Partitions, held-out samples, batches and augmentation."""

import numpy as np
import pytest
import torch
from helpers import layered
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from mpifed import BadInput
from mpifed.data.partitions.base import make_partition
from mpifed.data.partitions.dirichlet import Dirichlet
from mpifed.parallel.world import World
from mpifed.randomness import derive, generator, shuffles
from mpifed.rounds.assembly import set_up
from mpifed.rounds.worker import Worker
from mpifed.schedule.factory import planned_rounds

LABELS = np.random.default_rng(0).integers(10, size=40_000)
CLIENTS = st.sampled_from([1, 10_000]) | st.integers(1, 10_000)
ALPHAS = st.sampled_from([0.001, 0.01, 0.1, 1.0, 1000.0])


def dealt(seed, **partition):
    """Samples by client and label."""
    owner = make_partition(layered({"partition": partition}).partition).deal(LABELS, 10, generator(seed))
    assert owner.shape == LABELS.shape and owner.min() >= 0 and owner.max() < partition["clients"]
    return np.bincount(owner * 10 + LABELS, minlength=10 * partition["clients"]).reshape(-1, 10)


@given(CLIENTS, ALPHAS, st.integers(0, 4), st.integers(0, 99))
def test_dirichlet_meets_any_feasible_minimum(clients, alpha, least, seed):
    assert dealt(seed, kind="dirichlet", clients=clients, alpha=alpha, min_samples=least).sum(1).min() >= least


@pytest.mark.parametrize("alpha", [0.001, 0.1, 10.0])
def test_dirichlet_has_the_right_concentration(alpha):
    counts = np.concatenate(
        [dealt(seed, kind="dirichlet", clients=8, alpha=alpha, min_samples=0) for seed in range(40)], 1
    )
    assert ((counts / counts.sum(0)) ** 2).sum(0).mean() == pytest.approx((alpha + 1) / (8 * alpha + 1), rel=0.06)


@given(st.integers(10, 10_000), st.integers(1, 3), st.sampled_from([0.0, 3.0]), st.integers(0, 99))
def test_labels_gives_each_client_exactly_its_labels(clients, each, sigma, seed):
    counts = dealt(seed, kind="labels", clients=clients, per_client=each, size_sigma=sigma)
    assert ((counts > 0) == ((np.arange(10) - np.arange(clients)[:, None]) % 10 < each)).all()


@given(st.integers(1, 4), st.integers(0, 99))
def test_drawn_labels_are_the_clients_own_and_others_by_even_chances(each, seed):
    holds = dealt(seed, kind="labels", clients=900, per_client=each, drawn=True) > 0
    by_offset = np.take_along_axis(holds, (np.arange(900)[:, None] + np.arange(10)) % 10, 1).sum(0)
    assert (holds.sum(1) == each).all() and by_offset[0] == 900
    assert np.abs(by_offset[1:] - 100 * (each - 1)).max() < 70  # five standard deviations


@given(CLIENTS, ALPHAS, st.integers(0, 99))
def test_quantity_mixes_labels_evenly_and_iid_sizes(clients, alpha, seed):
    counts = dealt(seed, kind="quantity", clients=clients, alpha=alpha)
    assert counts.sum(1).min() >= 1
    assert np.abs(counts - counts.sum(1, keepdims=True) * np.bincount(LABELS) / len(LABELS)).max() <= 2
    assert np.ptp(dealt(seed, kind="iid", clients=clients).sum(1)) <= 1


@pytest.mark.parametrize(
    ("partition", "reason"),
    [
        ({"kind": "iid", "clients": 40_001}, "Lower partition.clients"),
        ({"kind": "dirichlet", "clients": 100, "alpha": 1, "min_samples": 401}, "partition.min_samples"),
        ({"kind": "labels", "clients": 3, "per_client": 2}, "No client would hold class 6"),
        ({"kind": "labels", "clients": 3, "per_client": 11}, "there are 10 classes"),
        ({"kind": "labels", "clients": 30_000, "per_client": 2}, "samples for 6,000 clients"),
    ],
)
def test_impossible_partitions_are_refused(partition, reason):
    with pytest.raises(BadInput, match=reason):
        dealt(0, **partition)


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
    train, axes = x[federation.train.rows], (0, 2, 3) if normalize == "channel" else 0
    np.testing.assert_allclose(np.squeeze(federation.standardization), [train.mean(axes), train.std(axes)], rtol=1e-4)


def test_shuffles_are_uniform():
    orders = shuffles(derive(0, np.arange(48_000)), np.full(48_000, 4)).reshape(-1, 4)
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24 and ((counts - 2000) ** 2 / 2000).sum() < 50  # chi-squared, 23 degrees, p = 0.001


def test_a_shuffle_does_not_depend_on_how_many_are_made_with_it():
    keys, sizes = derive(0, np.arange(2**16)), np.r_[2**16, np.full(2**16 - 1, 3)]
    apart = np.r_[shuffles(keys[:1], sizes[:1]), shuffles(keys[1:], sizes[1:])]
    assert np.array_equal(shuffles(keys, sizes), apart)


def batches_of(setup):
    jobs = next(planned_rounds(setup.schedule, 1)).used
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
    store, rows = Worker(setup, World()).loader.store, torch.arange(3000)[None]
    store.augments, store.reflects = True, mode == "reflect"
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


@pytest.mark.parametrize("alpha", [0.01, 0.1, 0.5])
def test_a_capped_client_gets_nothing_once_it_has_its_even_share(alpha):
    labels = np.arange(5000) % 10

    def taken_when_full(capped):
        rule = Dirichlet(Dirichlet.Settings(kind="dirichlet", clients=16, alpha=alpha, min_samples=0, capped=capped))
        counts = np.zeros((16, 10))
        np.add.at(counts, (rule.deal(labels, 10, np.random.RandomState(0)), labels), 1)
        assert (counts.sum(axis=0) == 500).all()
        return counts[counts.cumsum(axis=1) - counts >= 5000 / 16].sum()

    assert taken_when_full(True) == 0 < taken_when_full(False)
