"""mpifed beside the plain PyTorch loop: interleaved, on the same two cores, for the same rounds.

python benchmarks/speed.py [--repeats 5] [--peer flower=PYTHON] [--peer pfl=PYTHON] [WORKLOAD ...]
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict

import torch
from peers import common
from workloads import HERE, median_round, run_mpifed, run_script, settings, summarized

ROUNDS = {"linear": 30, "mlp": 30, "lenet": 10}
# Multiply-adds for one sample in each layer, first to last.
PRODUCTS = {
    "linear": [60 * 10],
    "mlp": [784 * 100, 100 * 10],
    "lenet": [24 * 24 * 6 * 25, 8 * 8 * 16 * 150, 256 * 120, 120 * 84, 84 * 10],
}
SAMPLES = {"linear": 20_000, "mlp": 60_000, "lenet": 60_000}


def peak_flops():
    """Of one core."""
    matrix, best = torch.randn(1024, 1024), float("inf")
    for _ in range(20):
        started = time.perf_counter()
        matrix @ matrix
        best = min(best, time.perf_counter() - started)
    return 2 * 1024**3 / best


def round_flops(name):
    """A layer takes three products, but the first needs no input gradient."""
    workload, products = common.WORKLOADS[name], PRODUCTS[name]
    samples = SAMPLES[name] * workload.cohort * workload.epochs / workload.clients
    return 2 * samples * (3 * sum(products) - products[0])


def compare(name, repeats, peers):
    ours, theirs, losses = [], defaultdict(list), {}
    for _ in range(repeats):
        trace = run_mpifed(settings(name, ROUNDS[name]))
        ours.append(median_round(trace))
        for peer, python in peers.items():
            found = run_script([*python, HERE / f"peers/bench_{peer}.py", name, str(ROUNDS[name])])
            theirs[peer].append(found["seconds_per_round"])
            losses[peer] = found["test_loss"]
    seconds, loss = statistics.median(ours), trace.rounds.test_loss.iloc[-1]
    share = round_flops(name) / seconds / (2 * peak_flops())
    print(f"{name}: mpifed {seconds:.4f} s a round, {share:.0%} of the matrix-multiply peak, test loss {loss:.3f}")
    for peer, times in theirs.items():
        ratios = [other / own for other, own in zip(times, ours, strict=True)]
        print(
            f"  {peer}: {statistics.median(times):.3f} s, test loss {losses[peer]:.3f}; mpifed is {summarized(ratios)}"
        )
    # The two differ in their first weights and in their cohorts.
    if abs(loss / losses["plain"] - 1) > 0.05:
        sys.exit(f"On {name}, the two do not learn equally well.")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("workloads", nargs="*", default=list(ROUNDS), metavar="WORKLOAD")
parser.add_argument("--repeats", type=int, default=5)
parser.add_argument(
    "--peer", action="append", default=[], metavar="NAME=PYTHON", help="runs without a network, as root"
)
given = parser.parse_args()
others = {name: [HERE / "peers/isolated.sh", python] for name, python in (peer.split("=") for peer in given.peer)}
for workload in given.workloads:
    compare(workload, given.repeats, {"plain": [sys.executable], **others})
