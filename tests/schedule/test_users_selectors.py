"""A user's selector can do what the built-in synchronous cohorts do, and its mistakes are named."""

import numpy as np
import pytest
from clocks import clients_at

from mpifed import BadInput

UNEQUAL = (clients_at(1, 2, 5), {"rounds": 2, "data": {"weights": [1, 3, 4]}, "algorithm": {"kind": "fedavg"}})


class UnbiasedFirstTwo:
    """A uniform cohort of all three clients, with `keep = 2` and `renormalize = false`."""

    def select(self, choice):
        return choice.online

    def arrivals_needed(self, round_number):
        return 2

    def aggregation_factors(self, arrivals):
        return arrivals.shares[arrivals.clients].sum()


class ByDraws:
    def select(self, choice):
        return np.array([0, 2, 0, 0] if choice.time == 0 else [1])

    def aggregation_weights(self, arrivals):
        return arrivals.draws


class Answering:
    def __init__(self, method, answer):
        setattr(self, method, lambda _: answer)

    def select(self, choice):
        return choice.online


def selector(name, **args):
    return {"cohort": {"kind": "python", "factory": f"{__name__}:{name}", "args": args}}


def test_it_can_keep_the_first_arrivals_and_leave_their_weights_unscaled(run):
    own = run(*UNEQUAL, selector("UnbiasedFirstTwo"))
    built_in = run(*UNEQUAL, {"cohort": {"kind": "uniform", "size": 3, "keep": 2, "renormalize": False}})
    assert own.updates.coefficient.tolist() == [1 / 8, 3 / 8, 0] * 2
    assert own.updates.equals(built_in.updates)
    assert own.rounds.equals(built_in.rounds)


def test_it_can_weigh_a_client_by_its_draws(run):
    updates = run(*UNEQUAL, selector("ByDraws")).updates
    assert updates[["client", "weight"]].to_numpy().tolist() == [[0, 0.75], [2, 0.25], [1, 1]]


@pytest.mark.parametrize(
    ("method", "answer", "reason"),
    [
        ("arrivals_needed", 0, "a whole number from 1"),
        ("arrivals_needed", 1.5, "a whole number from 1"),
        ("aggregation_weights", [1, 1], "a number from 0 for each"),
        ("aggregation_weights", [1, -1, 1], "a number from 0 for each"),
        ("aggregation_weights", [0, 0, 0], "only zeros"),
        ("aggregation_factors", "half", "a number from 0 for each"),
    ],
)
def test_an_answer_without_a_meaning_is_refused(run, method, answer, reason):
    with pytest.raises(BadInput, match=f"Answering.{method} returned.*{reason}"):
        run(*UNEQUAL, selector("Answering", method=method, answer=answer))
