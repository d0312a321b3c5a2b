"""What a second rank gains when each server step takes one update: python benchmarks/ahead.py [PAIRS]

FedAsync trains LeNet on Fashion-MNIST, with 20 of 100 clients at work.
"""

import sys

from workloads import run_mpifed, settings, summarized

FEDASYNC = settings("lenet", 400) | {
    "algorithm": {"kind": "fedasync"},
    "cohort": {"kind": "buffered", "concurrency": 20, "buffer": 1},
    "clock": {"step_seconds": {"kind": "lognormal", "median": 1.0, "sigma": 0.5}},
}


def seconds_a_round(ranks):
    """The mean counts, since a few rounds train the jobs of all the others."""
    timings = run_mpifed(FEDASYNC, ranks).timings
    timed = timings[timings["round"].between(20, FEDASYNC["rounds"] - 20)]
    return timed.groupby("rank").total_seconds.mean().max()


pairs = [(seconds_a_round(1), seconds_a_round(2)) for _ in range(int(sys.argv[1]) if sys.argv[1:] else 5)]
gains = [one / two for one, two in pairs]
print(f"Two ranks are {summarized(gains)} one. A round takes {min(two for _, two in pairs) * 1000:.1f} ms on them.")
