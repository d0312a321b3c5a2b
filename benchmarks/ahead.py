"""What a second rank gains when each server step takes one update: python benchmarks/ahead.py [PAIRS]

FedAsync trains LeNet on Fashion-MNIST, with 20 of 100 clients at work. Synchronous rounds of 20 such jobs show what
the machine's second core can give.
"""

import sys

from workloads import run_mpifed, settings, summarized

FEDASYNC = settings("lenet", 400) | {
    "algorithm": {"kind": "fedasync"},
    "cohort": {"kind": "buffered", "concurrency": 20, "buffer": 1},
    "clock": {"step_seconds": {"kind": "lognormal", "median": 1.0, "sigma": 0.5}},
}


SYNCHRONOUS = settings("lenet", 20)


def seconds_a_round(experiment, ranks):
    """The mean counts, since a few rounds train the jobs of all the others."""
    timings = run_mpifed(experiment, ranks).timings
    margin = experiment["rounds"] // 20
    timed = timings[timings["round"].between(margin + 1, experiment["rounds"] - margin)]
    return timed.groupby("rank").total_seconds.mean().max()


gains = {"FedAsync": [], "Synchronous rounds": []}
for _ in range(int(sys.argv[1]) if sys.argv[1:] else 5):
    for found, experiment in zip(gains.values(), (FEDASYNC, SYNCHRONOUS), strict=True):
        found.append(seconds_a_round(experiment, ranks=1) / seconds_a_round(experiment, ranks=2))
for name, found in gains.items():
    print(f"{name}: two ranks are {summarized(found)} one.")
