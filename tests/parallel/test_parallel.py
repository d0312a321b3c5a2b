"""The exact sum, placement and the choice of a GPU."""

from fractions import Fraction

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from mpifed.parallel.devices import choose_device
from mpifed.parallel.exact_sum import ExactSum
from mpifed.parallel.placement import place, place_near_home

VALUES = st.lists(st.floats(-(2.0**50), 2.0**50, width=32) | st.floats(-1, 1, width=32), min_size=1, max_size=12)
CPU = torch.device("cpu")


def total(values, block, dtype):
    exact = ExactSum(1, len(values), CPU)
    for rows in torch.tensor(values, dtype=dtype)[:, None].split(block):
        assert np.isfinite(exact.add(rows, np.ones(len(rows)))).all()
    return float(exact.value())


@given(VALUES, st.randoms(use_true_random=False), st.integers(1, 5), st.sampled_from([torch.float32, torch.float64]))
def test_the_sum_is_right_and_the_same_in_any_order(values, random, block, dtype):
    values = values if dtype == torch.float32 else [value / 3 for value in values]
    found, true = total(values, 1, dtype), sum(map(Fraction, values))
    assert found == total(random.sample(values, len(values)), block, dtype)
    assert abs(found - true) <= 2**-48 * len(values) + 2**-52 * (abs(true) + 2**14)


def test_rows_out_of_range_are_marked():
    rows = torch.tensor([[3.0, 4.0], [np.nan, 0], [np.inf, 0], [1e30, 0]], dtype=torch.float64)
    assert ExactSum(2, 4, CPU).add(rows, np.ones(4)).tolist() == [5, np.inf, np.inf, np.inf]


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=50), st.integers(1, 8))
def test_no_rank_is_ahead_of_another_by_more_than_one_job(costs, ranks):
    loads = np.bincount(place(np.arange(len(costs)), np.array(costs), 100, ranks), costs, ranks)
    assert len(loads) == ranks and np.ptp(loads) <= max(costs)


@given(st.integers(0, 99), st.integers(64, 200), st.sampled_from([3, 1000]))
def test_many_ranks_are_as_even_as_by_a_plain_loop(seed, ranks, spread):
    costs, expected = np.random.default_rng(seed).integers(spread, size=700), np.zeros(ranks)
    for cost in sorted(costs, reverse=True):
        expected[expected.argmin()] += cost
    assert sorted(np.bincount(place(np.arange(700), costs, 1000, ranks), costs, ranks)) == sorted(expected)


@given(st.dictionaries(st.integers(0, 79), st.integers(0, 50), min_size=1), st.integers(2, 9))
def test_clients_with_state_leave_home_only_to_even_the_load(jobs, ranks):
    clients, costs = map(np.array, zip(*sorted(jobs.items()), strict=True))
    chosen, homes = place_near_home(clients, costs, 80, ranks), clients % ranks
    at_home = np.bincount(homes, costs, ranks)
    assert np.bincount(chosen[chosen != homes], minlength=1).max() <= 80 / ranks / 8
    assert (at_home[homes[chosen != homes]] > at_home.mean()).all()
    assert np.bincount(chosen, costs).max() <= max(at_home.max(), at_home.mean() + costs.max())


def test_with_a_rank_for_each_client_it_owns_that_client():
    assert place(np.array([1, 3]), np.array([1, 9]), 4, 4).tolist() == [1, 3]


def test_gpu_choice():
    assert [choose_device("auto", rank, "cuda", 4).index for rank in range(6)] == [0, 1, 2, 3, 0, 1]
    assert [choose_device("cuda", rank, "cuda", 1).index for rank in range(3)] == [0, 0, 0]
    assert choose_device("auto", 1, "cpu", 0).type == choose_device("cpu", 1, "cuda", 4).type == "cpu"
