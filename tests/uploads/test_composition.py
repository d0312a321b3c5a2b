"""The epsilon of each round is dp-accounting's, at a small part of its cost."""

import time

import pytest
from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism

from mpifed.uploads.privacy.poisson_accountant import PoissonAccountant


@pytest.mark.parametrize(("rate", "noise"), [(0.1, 2.0), (0.002, 1.5), (1.0, 8.0), (0.5, 900.0)])
def test_epsilon_is_that_of_the_librarys_own_composition(rate, noise):
    one_round = from_gaussian_mechanism(noise, sampling_prob=rate, value_discretization_interval=1e-4)
    for rounds in (1, 2, 7, 150):
        composed = one_round.self_compose(rounds)
        for delta in (0.3, 1e-6):
            found = PoissonAccountant(rate, delta).epsilon(rounds, noise, 0.0)
            assert found == pytest.approx(composed.get_epsilon_for_delta(delta), abs=1e-7)


def test_a_hundred_rounds_cost_less_than_twenty_of_the_librarys():
    accountant = PoissonAccountant(0.11, 1e-5)
    accountant.epsilon(20, 2.0, 0.0)
    one_round = from_gaussian_mechanism(2.0, sampling_prob=0.11, value_discretization_interval=1e-4)
    start = time.process_time()
    expected = one_round.self_compose(120).get_epsilon_for_delta(1e-5)
    middle = time.process_time()
    found = [accountant.epsilon(rounds, 2.0, 0.0) for rounds in range(21, 121)]
    assert time.process_time() - middle < 20 * (middle - start)
    assert found == sorted(found)
    assert found[-1] == pytest.approx(expected, abs=1e-7)
