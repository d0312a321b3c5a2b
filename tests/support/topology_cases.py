"""Hierarchies and clusters as layers of settings, on top of `NINE`."""

from cases import MODELS, PERSONAL, STORED_FILES

_FEDAVG = {"algorithm": {"kind": "fedavg"}}
_MOMENTUM = {"momentum": 0.9}
_EDGES = {"kind": "hierarchy", "edges": [0, 1, 2, 0, 1, 2, 0, 1, 1], "edge_rounds": 3}
HIERARCHY = {"topology": _EDGES, "cohort": {"size": 2}}
CLUSTERS = {"topology": {"kind": "clusters", "count": 3}}
_ONE_EDGE_ROUND = {"topology": _EDGES | {"edge_rounds": 1}, "cohort": {"size": 2}}
_SHAKY = {"clock": {"dropout": 0.6}}
_ONLINE = {"clock": {"availability": str(STORED_FILES / "online.csv")}, "work": {"kind": "deadline", "seconds": 3.0}}
_TOP_K = {"kind": "top_k", "share": 0.2}

WITH_PLAIN_LOOPS = {
    "hierarchy_fedavg": HIERARCHY | _FEDAVG | _SHAKY,
    "hierarchy_fednova": HIERARCHY | {"local": _MOMENTUM | {"cosine_rounds": 5}, "server": _MOMENTUM} | _SHAKY,
    "hierarchy_harmonic": HIERARCHY | {"algorithm": {"tau_eff": "harmonic"}, "server": {"kind": "adam"}},
    "hierarchy_adamw": HIERARCHY | {"algorithm": {"tau_eff": 2.5, "normalize_by": "steps"}, "local": {"kind": "adamw"}},
    "hierarchy_ditto": HIERARCHY | {"algorithm": {"kind": "ditto", "lam": 0.4}},
    "one_edge_round_fedavg": _ONE_EDGE_ROUND | _FEDAVG | _SHAKY,
    "one_edge_round_fednova": _ONE_EDGE_ROUND | _SHAKY,
    "clusters_fedavg": CLUSTERS | _FEDAVG | _SHAKY,
    "clusters_fednova": CLUSTERS | {"algorithm": {"weights": "samples"}, "local": _MOMENTUM, "server": _MOMENTUM},
}
TOPOLOGIES = WITH_PLAIN_LOOPS | {
    "hierarchy_batch_norm": HIERARCHY | MODELS["batch_norm"],
    "hierarchy_personal": HIERARCHY | PERSONAL["fedbn"] | {"compression": _TOP_K | {"error_feedback": True}},
    "hierarchy_online": HIERARCHY | _ONLINE | {"cohort": {"size": 1, "min_separation": 2}},
    "clusters_batch_norm": CLUSTERS | MODELS["batch_norm"] | {"compression": _TOP_K},
    "clusters_best": CLUSTERS | {"run": {"keep_best": True}, "partition": {"validation_fraction": 0.2}},
}
