"""mpifed beside the plain PyTorch loop: interleaved, on the same two cores, for the same rounds.

python benchmarks/speed.py [--repeats 5] [--engine single] [--peer flower=PYTHON] [--peer pfl=PYTHON] [WORKLOAD ...]
"""

import argparse
import statistics
import sys
import timeit
from collections import defaultdict
from functools import partial

import torch
from peers import common
from torch.utils.flop_counter import FlopCounterMode
from workloads import HERE, median_round, run_mpifed, run_script, settings, summarized

ROUNDS = {
    "linear": 100,
    "mlp": 30,
    "lenet": 10,
    "solo": 6,
    "pfl_cnn": 5,
    "resnet20": 6,
    "vgg11": 6,
    "transformer": 6,
    "lora": 6,
}
WITH_PEERS = ("linear", "mlp", "lenet", "pfl_cnn", "resnet20")
"""The workloads that the other simulators' drivers run."""


def peak_flops():
    """Of one core, by the faster of MKL and oneDNN."""
    matrix = torch.randn(1024, 1024)
    best = min(
        min(timeit.repeat(partial(torch.nn.functional.linear, form, form), number=1, repeat=20))
        for form in (matrix, matrix.to_mkldnn())
    )
    return 2 * 1024**3 / best


def round_flops(workload):
    """The nominal arithmetic of a round's products and convolutions, as torch counts it."""
    model = common.make_model(workload)
    x, y = (values[: workload.batch] for values in common.load(workload, train=False))
    with FlopCounterMode(display=False) as step:
        torch.nn.functional.cross_entropy(model(x), y).backward()
    samples = workload.samples * workload.cohort * workload.epochs / workload.clients
    steps = sum(workload.steps) or samples / workload.batch
    return steps * step.get_total_flops()


def compare(name, repeats, engine, peers):
    workload = common.WORKLOADS[name]
    layout = common.faster_layout(workload)
    experiment = settings(name, ROUNDS[name])
    experiment["run"] |= {"engine": engine}
    ours = []
    theirs = defaultdict(list)
    losses = {}
    for _ in range(repeats):
        trace = run_mpifed(experiment)
        ours.append(median_round(trace))
        for peer, python in peers.items():
            found = run_script([*python, HERE / f"peers/bench_{peer}.py", name, str(ROUNDS[name])], layout=layout)
            theirs[peer].append(found["seconds_per_round"])
            losses[peer] = found["test_loss"]
    seconds = statistics.median(ours)
    loss = trace.rounds.test_loss.iloc[-1]
    share = round_flops(workload) / seconds / (2 * peak_flops())
    print(f"{name}: mpifed {seconds:.4f} s a round, {share:.0%} of the matrix-multiply peak, test loss {loss:.3f}")
    print(f"  engine: {trace.launches[0]['engine']}; the others' layout of images: {layout}")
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
parser.add_argument("--engine", default="auto", help="as run.engine")
parser.add_argument(
    "--peer", action="append", default=[], metavar="NAME=PYTHON", help="runs without a network, as root"
)
given = parser.parse_args()
others = {name: [HERE / "peers/isolated.sh", python] for name, python in (peer.split("=") for peer in given.peer)}
for name in given.workloads:
    peers = {"plain": [sys.executable], **(others if name in WITH_PEERS else {})}
    compare(name, given.repeats, given.engine, peers)
