"""Jobs are spread evenly over the ranks, and clients with state stay near their home."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mpifed.parallel.placement import levelled, place, place_near_home


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=50), st.integers(1, 8))
def test_no_rank_is_ahead_of_another_by_more_than_one_job(costs, ranks):
    loads = np.bincount(place(np.arange(len(costs)), np.array(costs), 100, ranks), costs, ranks)
    assert len(loads) == ranks and np.ptp(loads) <= max(costs)


@given(st.integers(0, 99), st.integers(64, 200), st.sampled_from([3, 1000]))
def test_many_ranks_are_as_even_as_by_a_plain_loop(seed, ranks, spread):
    costs = np.random.default_rng(seed).integers(spread, size=700)
    expected = np.zeros(ranks)
    for cost in sorted(costs, reverse=True):
        expected[expected.argmin()] += cost
    assert sorted(np.bincount(place(np.arange(700), costs, 1000, ranks), costs, ranks)) == sorted(expected)


@given(st.dictionaries(st.integers(0, 79), st.integers(0, 50), min_size=1), st.integers(2, 9))
def test_clients_with_state_leave_home_only_to_even_the_load(jobs, ranks):
    clients, costs = map(np.array, zip(*sorted(jobs.items()), strict=True))
    chosen = place_near_home(clients, costs, 80, ranks)
    homes = clients % ranks
    at_home = np.bincount(homes, costs, ranks)
    assert np.bincount(chosen[chosen != homes], minlength=1).max() <= 80 / ranks / 8
    assert (at_home[homes[chosen != homes]] > at_home.mean()).all()
    assert np.bincount(chosen, costs).max() <= max(at_home.max(), at_home.mean() + costs.max())


def test_with_a_rank_for_each_client_it_owns_that_client():
    assert place(np.array([1, 3]), np.array([1, 9]), 4, 4).tolist() == [1, 3]


def test_a_batch_is_cut_where_the_ranks_finish_together():
    ranks = np.arange(7) % 3
    assert levelled(ranks, np.full(7, 5), needed=1).tolist() == [0, 1, 2, 3, 4, 5]
    assert levelled(ranks, np.full(7, 5), needed=7).tolist() == list(range(7))
    # A long job waits until it is needed, and the other ranks then fill its time.
    assert levelled(np.array([0, 1, 0, 1]), np.array([2, 2, 9, 1]), needed=1).tolist() == [0, 1]
    assert levelled(np.array([0, 1, 1, 0]), np.array([9, 4, 4, 3]), needed=1).tolist() == [0, 1, 2]
