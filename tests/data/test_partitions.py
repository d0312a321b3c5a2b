"""Each partition has the sizes and the labels that it promises, or is refused."""

import numpy as np
import pytest
from helpers import layered
from hypothesis import given
from hypothesis import strategies as st

from mpifed import BadInput
from mpifed.data.partitions.base import make_partition
from mpifed.data.partitions.dirichlet import Dirichlet
from mpifed.randomness import generator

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
