"""Asynchronous runs on top of `NINE`, in which clients come twice in a round and ranks train ahead."""

from helpers import own

_CLOCK = {"step_seconds": [0.2, 1.0, 0.3, 2.0, 1.1, 0.7, 0.4, 3.0, 0.1], "dropout": 0.15}
TWICE = {"rounds": 6, "cohort": {"kind": "buffered", "concurrency": 8, "buffer": 4}, "clock": _CLOCK}
ONE_BY_ONE = TWICE | {"rounds": 14, "cohort": TWICE["cohort"] | {"buffer": 1}}
_PERIODIC = ONE_BY_ONE | {"cohort": {"kind": "periodic", "concurrency": 8, "seconds": 0.7, "max_staleness": 8}}
_COMPASS = {
    "rounds": 20,
    "work": {"epochs": 1},  # the default, since compass sets the steps
    "cohort": {"kind": "compass", "min_steps": 1, "max_steps": 4, "deadline_factor": 1.1},
    "clock": _CLOCK | {"jitter": 0.7},
}

FEEDBACK = {"compression": {"kind": "top_k", "share": 0.2, "error_feedback": True}}
_COLLUSION = {"byzantine": {"kind": "alie", "count": 2}, "aggregator": {"kind": "median"}}
_PRIVATE = {"privacy": {"clip_norm": 0.3, "noise_multiplier": 0.2}, "algorithm": {"kind": "fedavg"}}
_BATCH_NORM = {"kind": "python", "factory": own("batch_norm")}

WITH_PLAIN_FORM = {
    "twice_feedback": TWICE | FEEDBACK,
    "twice_colluding": TWICE | FEEDBACK | _COLLUSION,
    "twice_personal": TWICE | {"model": {"personal": ["2.*"]}},
    "one_by_one_private": ONE_BY_ONE | FEEDBACK | _PRIVATE,
}
AHEAD = WITH_PLAIN_FORM | {
    "twice_fedbn": TWICE | {"model": _BATCH_NORM | {"personal": ["batch_norm"]}},
    "twice_fedrep": TWICE | {"algorithm": {"kind": "fedrep", "head_steps": 2}},
    "twice_kept_solver": TWICE
    | _COLLUSION
    | {"local": {"kind": "adamw", "keep_state": True}, "algorithm": {"kind": "fedavg"}},
    "twice_ca2fl": TWICE | {"algorithm": {"kind": "ca2fl"}},
    "compass_feedback": FEEDBACK | _COMPASS,
    "periodic_feedback": FEEDBACK | _PERIODIC,
    "one_by_one_fedasync": ONE_BY_ONE | {"algorithm": {"kind": "fedasync"}},
    "one_by_one_mixed_buffers": ONE_BY_ONE | {"algorithm": {"kind": "fedasync"}, "model": _BATCH_NORM},
    "one_by_one_batch_norm": ONE_BY_ONE | {"model": _BATCH_NORM},
}
