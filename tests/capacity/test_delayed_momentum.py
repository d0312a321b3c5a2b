"""Delayed Nesterov, where the clients' widths differ."""

from cases import BLOBS, FLOAT64
from helpers import assert_close

WIDE_THEN_NARROW = {
    "rounds": 2,
    "data": {"args": {"sizes": [9, 14]}},
    "capacity": {"kind": "heterofl", "assign": [1, 0.5]},
    "cohort": {"kind": "buffered", "concurrency": 2, "buffer": 1},
    "work": {"kind": "steps", "steps": 2},
    "clock": {"step_seconds": 0.1, "latency_seconds": [0.6, 1.0]},
}


def test_the_momentum_reaches_what_only_an_earlier_arrival_held(run):
    def after_one_step(lr, momentum):
        server = {"kind": "nesterov", "delay": 2, "lr": lr, "momentum": momentum}
        return run(BLOBS, FLOAT64, WIDE_THEN_NARROW, {"server": server})

    result = after_one_step(lr=0.5, momentum=0.8)
    assert result.updates.capacity.tolist() == [1, 0.5]
    assert_close(result.model, after_one_step(lr=0.5 * 1.8, momentum=0).model)
