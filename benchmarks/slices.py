"""A round of ResNet-20 in which all clients have one width, as a share of the round at width 1.

python benchmarks/slices.py [--repeats 3] [--norm group] [WIDTH ...]
"""

import argparse

import numpy as np
from workloads import SCRATCH, median_round, summarized

import mpifed


def images():
    random = np.random.default_rng(0)
    return {"x": random.integers(256, size=(640, 3, 32, 32), dtype=np.uint8), "y": np.arange(640) % 10}


def round_at(width, norm):
    experiment = {
        "rounds": 6,
        "data": {"kind": "python", "factory": images},
        "partition": {"kind": "iid", "clients": 4},
        "model": {"kind": "resnet", "norm": norm},
        "capacity": {"kind": "heterofl", "levels": [width]} if width < 1 else {},
        "local": {"lr": 0.001},
        "run": {"eval_every": 0, "device": "cpu", "threads": 1},
    }
    return median_round(mpifed.run(experiment, out=SCRATCH / "slices", overwrite=True))


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("widths", nargs="*", type=float, default=[0.5, 0.25], metavar="WIDTH")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--norm", default="group")
given = parser.parse_args()
seconds = np.array([[round_at(width, given.norm) for width in (1, *given.widths)] for _ in range(given.repeats)])
for number, width in enumerate(given.widths, start=1):
    shares = seconds[:, number] / seconds[:, 0]
    print(f"width {width:g}: {summarized(shares)} the round at width 1, which takes {seconds[:, 0].min():.3f} s")
