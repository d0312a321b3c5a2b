"""A round of gossip among 1,000 clients beside the star's, with everyone training the MLP for one epoch.

python benchmarks/gossip.py [--repeats 5] [--ranks 2] [GRAPH ...]
"""

import argparse

from workloads import median_round, run_mpifed, summarized

STAR = {
    "rounds": 8,
    "data": {"kind": "fashion_mnist"},
    "partition": {"kind": "iid", "clients": 1000},
    "model": {"kind": "mlp"},
    "algorithm": {"weights": "uniform"},
    "run": {"eval_every": 0, "device": "cpu"},
}


def compare(graph, repeats, ranks):
    gossip = STAR | {"topology": {"kind": "gossip", "graph": graph}}
    pairs = [[median_round(run_mpifed(experiment, ranks)) for experiment in (STAR, gossip)] for _ in range(repeats)]
    ratios = [gossip_seconds / star_seconds for star_seconds, gossip_seconds in pairs]
    print(f"{graph}: {summarized(ratios)} the star's round, which takes {min(pair[0] for pair in pairs):.3f} s")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("graphs", nargs="*", default=["ring"], metavar="GRAPH")
parser.add_argument("--repeats", type=int, default=5)
parser.add_argument("--ranks", type=int, default=2)
given = parser.parse_args()
for name in given.graphs:
    compare(name, given.repeats, given.ranks)
