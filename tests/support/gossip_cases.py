"""Runs without a server, on top of `NINE`."""

from helpers import SUPPORT, own

LINKS = SUPPORT / "nine_clients_links.csv"
_SPEEDS = {"step_seconds": [0.2, 1.0, 0.3, 2.0, 1.1, 0.7, 0.4, 3.0, 0.1], "uplink_mbps": 0.02, "latency_seconds": 0.1}
_DROPOUTS = {"clock": {"dropout": 0.25}}
_BATCH_NORM = {
    "model": {"kind": "python", "factory": own("batch_norm")},
    "data": {"args": {"sizes": [9, 14, 2, 23, 8, 5, 17, 12, 7]}},  # no batch has just one sample
}
_WIDE = {"data": {"args": {"shape": [131]}}, "model": {"hidden": [67, 3]}}
EVERYONE = {"cohort": {"kind": "all"}}
FEDAVG = {"algorithm": {"kind": "fedavg"}}
KEPT_SOLVER = FEDAVG | {"local": {"kind": "adamw", "keep_state": True, "sam_radius": 0.05}}


def gossip(graph):
    return {"topology": {"kind": "gossip", "graph": str(graph)}}


WITH_PLAIN_FORM = {
    "gossip_ring": gossip("ring") | EVERYONE | FEDAVG,
    "gossip_torus": gossip("torus") | _DROPOUTS | {"local": {"momentum": 0.9}},
    "gossip_exponential": gossip("exponential") | _BATCH_NORM | _DROPOUTS,
    "gossip_one_peer": gossip("one_peer") | {"algorithm": {"kind": "fedprox"}, "local": {"mu": 0.5}},
    "gossip_complete": gossip("complete") | _BATCH_NORM | {"algorithm": {"weights": "samples"}},
    "gossip_file": gossip(LINKS) | EVERYONE | {"clock": _SPEEDS, "work": {"kind": "deadline", "seconds": 3.0}},
    "gossip_quorum": gossip("ring") | {"clock": _SPEEDS, "work": {"timeout": 4.0}, "cohort": {"quorum": 4}},
    "gossip_empty_rounds": gossip("ring") | {"rounds": 6, "cohort": {"kind": "poisson", "rate": 0.15}},
}
GOSSIP = WITH_PLAIN_FORM | {
    "gossip_in_slabs": gossip("exponential") | _WIDE | EVERYONE,
    "gossip_kept_solver": gossip("torus") | KEPT_SOLVER | {"run": {"gradient_norm": True}},
    "gossip_unseen": gossip("ring") | EVERYONE | {"partition": {"unseen_fraction": 0.6}},
}
