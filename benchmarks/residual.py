"""Ten residual networks drawn at random, beside plain torch on one core: python benchmarks/residual.py

mpifed's figure is that of a whole round with one client. The plain loop's is that of the client's steps alone, in the
faster of torch's two memory layouts.
"""

import statistics
import time
from functools import partial
from random import Random

import numpy as np
import torch
from peers import common
from torch import nn
from workloads import SCRATCH, median_round, summarized

import mpifed
from mpifed.models.networks.residual import ResidualNetwork

SHAPE = (3, 32, 32)
STEPS = 3
PAIRS = 3


def drawn_network(input_shape, outputs, seed):
    chance = Random(seed)
    first = chance.randrange(9, 32, 2)
    channels = [first * 2**stage | 1 for stage in range(3)]
    norm = chance.choice([nn.BatchNorm2d, partial(nn.GroupNorm, 1)])
    return ResidualNetwork(SHAPE, channels, chance.randint(1, 3), norm, outputs)


def round_seconds(seed, batch_size):
    x = np.random.default_rng(0).standard_normal((batch_size * STEPS, *SHAPE), np.float32)
    np.savez(SCRATCH / "residual.npz", x=x, y=np.arange(len(x)) % 10, x_test=x[:1], y_test=[0])
    experiment = {
        "rounds": common.WARMUP_ROUNDS + 2,
        "data": {"kind": "npz", "path": str(SCRATCH / "residual.npz")},
        "partition": {"kind": "iid", "clients": 1},
        "model": {"kind": "python", "factory": f"{__file__}:drawn_network", "args": {"seed": seed}},
        "local": {"batch_size": batch_size},
        "run": {"eval_every": 0, "threads": 1, "device": "cpu"},
    }
    return median_round(mpifed.run(experiment, out=SCRATCH / "residual", overwrite=True))


def plain_seconds(seed, batch_size, layout):
    model = drawn_network(SHAPE, 10, seed).to(memory_format=getattr(torch, layout))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = (torch.randn(batch_size, *SHAPE), torch.randint(10, (batch_size,)))
    common.take_step(model, optimizer, *batch)
    started = time.perf_counter()
    for _ in range(STEPS):
        common.take_step(model, optimizer, *batch)
    return time.perf_counter() - started


def gain(seed):
    batch_size = Random(f"batch {seed}").randint(8, 64)
    ratios = []
    for _ in range(PAIRS):
        plain = min(plain_seconds(seed, batch_size, layout) for layout in common.LAYOUTS)
        ratios.append(plain / round_seconds(seed, batch_size))
    print(f"Network {seed}, batch {batch_size}: {summarized(ratios)}", flush=True)
    return statistics.median(ratios)


if __name__ == "__main__":
    SCRATCH.mkdir(parents=True, exist_ok=True)
    print(f"All ten: {summarized([gain(seed) for seed in range(10)])} plain torch")
