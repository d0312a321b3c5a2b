"""Small settings for each kind of the schema. A kind that is added without its own fails the laws that ask for it."""

from helpers import own

from mpifed.experiment.registry import PARTS


def _every(section, needs):
    return {kind: {"kind": kind, **needs.get(kind, {})} for kind in PARTS[section]}


COHORT_KINDS = _every(
    "cohort",
    {
        "uniform": {"size": 3},
        "weighted": {"size": 3},
        "buffered": {"concurrency": 4, "buffer": 2},
        "periodic": {"concurrency": 4, "seconds": 6.0},
        "compass": {"min_steps": 2, "max_steps": 6},
        "poisson": {"rate": 0.5},
        "power_of_choice": {"size": 2, "candidates": 4},
        "python": {"factory": own("LeastSeen")},
    },
)
WORK_KINDS = _every(
    "work",
    {"steps": {"steps": {"low": 1, "high": 4}}, "proportional": {"steps": 6}}
    | {kind: {"seconds": 7.0} for kind in ("deadline", "slowest", "scaled_batch")},
)
TOPOLOGY_KINDS = _every(
    "topology", {"hierarchy": {"edges": 2, "edge_rounds": 2}, "gossip": {"graph": "ring"}, "clusters": {"count": 2}}
)
CAPACITY_KINDS = _every(
    "capacity", {kind: {"levels": [1, 0.5], "assign": "random"} for kind in PARTS["capacity"] if kind != "full"}
)
ALGORITHM_KINDS = _every(
    "algorithm",
    {
        "feddyn": {"alpha": 0.3},
        "pfedme": {"lam": 3.0, "inner_lr": 0.05, "inner_steps": 3},
        "perfedavg": {"inner_lr": 0.1},
        "ditto": {"lam": 0.4},
        "fedrep": {"head_steps": 2},
        "fedstale": {"chances": 0.6},
        "qfedavg": {"q": 2.0},
        "python": {"factory": own("Contrasting")},
    },
)
COMPRESSION_KINDS = _every(
    "compression",
    {
        "top_k": {"share": 0.2},
        "random_k": {"share": 0.2},
        "qsgd": {"bits": 3, "bucket_size": 16},
        "low_rank": {"rank": 1},
        "python": {"factory": own("Rounding")},
    },
)
