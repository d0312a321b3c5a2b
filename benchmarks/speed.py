"""mpifed beside the plain PyTorch loop: interleaved, on the same two cores, for the same rounds.

python benchmarks/speed.py [--repeats 5] [--peer flower=PYTHON] [--peer pfl=PYTHON] [WORKLOAD ...]
"""

import argparse
import statistics
import sys
import timeit
from collections import defaultdict
from functools import partial

import torch
from peers import common
from workloads import HERE, median_round, run_mpifed, run_script, settings, summarized

ROUNDS = {"linear": 100, "mlp": 30, "lenet": 10, "solo": 6, "pfl_cnn": 5}
# Multiply-adds for one sample in each layer, first to last.
PRODUCTS = {
    "linear": [60 * 10],
    "mlp": [784 * 100, 100 * 10],
    "lenet": [24 * 24 * 6 * 25, 8 * 8 * 16 * 150, 256 * 120, 120 * 84, 84 * 10],
    "solo": [784 * 100, 100 * 10],
    "pfl_cnn": [30 * 30 * 32 * 27, 28 * 28 * 64 * 288, 12544 * 128, 128 * 10],
}
SAMPLES = {"linear": 20_000, "mlp": 60_000, "lenet": 60_000, "solo": 60_000, "pfl_cnn": 50_000}


def peak_flops():
    """Of one core, by the faster of MKL and oneDNN."""
    matrix = torch.randn(1024, 1024)
    best = min(
        min(timeit.repeat(partial(torch.nn.functional.linear, form, form), number=1, repeat=20))
        for form in (matrix, matrix.to_mkldnn())
    )
    return 2 * 1024**3 / best


def round_flops(name):
    """A layer takes three products, but the first needs no input gradient."""
    workload, products = common.WORKLOADS[name], PRODUCTS[name]
    samples = SAMPLES[name] * workload.cohort * workload.epochs / workload.clients
    samples = sum(workload.steps) * workload.batch or samples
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
    has_fedavg = not common.WORKLOADS[workload].steps  # the other simulators' drivers run nothing else
    compare(workload, given.repeats, {"plain": [sys.executable], **(others if has_fedavg else {})})
