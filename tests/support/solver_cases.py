"""The server's short rules, the local solver's options and the clock's limits, as layers on `BLOBS`."""

from helpers import SUPPORT

_FEDAVG = {"algorithm": {"kind": "fedavg", "weights": "uniform"}}
_KEPT_ADAMW = {"kind": "adamw", "betas": [0.9, 0.95], "weight_decay": 0.1, "keep_state": True, "warmup_rounds": 3}
_SPEEDS = {"step_seconds": {"kind": "lognormal", "median": 1.0, "sigma": 0.7}}
_TRACE = {"devices": str(SUPPORT / "speed_trace.csv")}
_ONE_BY_ONE = {"kind": "buffered", "concurrency": 4, "buffer": 1}

SOLVERS = {
    "diloco": _FEDAVG | {"server": {"kind": "nesterov"}, "local": _KEPT_ADAMW | {"cosine_rounds": 6}},
    "asynchronous_diloco": _FEDAVG
    | {
        "rounds": 11,
        "server": {"kind": "nesterov", "delay": 3},
        "local": _KEPT_ADAMW,
        "cohort": _ONE_BY_ONE,
        "work": {"kind": "proportional", "steps": 7},
        "clock": _SPEEDS,
    },
    "kept_momentum": {
        "algorithm": {"normalize_by": "steps"},
        "local": {"momentum": 0.9, "nesterov": True, "mu": 0.2, "within_round_decay": 0.9, "keep_state": True},
        "clock": {"dropout": 0.2},
    },
    "own_betas": _FEDAVG | {"local": {"kind": "adamw", "betas": [0.5, 0.8], "clip_norm": 0.5}},
    "fedsam": {"local": {"sam_radius": 0.1, "momentum": 0.9, "clip_norm": 0.8, "weight_decay": 0.01, "mu": 0.2}},
    "fedexp": {"algorithm": {"kind": "fedavg"}, "server": {"kind": "fedexp", "epsilon": 1e-5}},
    "fedexp_normalized": {"server": {"kind": "fedexp", "epsilon": 1e-5}},
}
LIMITS = {
    "timeout_and_quorum": {"work": {"timeout": 6.0}, "cohort": {"quorum": 5}, "clock": _SPEEDS | {"dropout": 0.1}},
    "traced": {"clock": _TRACE, "work": {"kind": "proportional", "steps": 4}, "run": {"eval_seconds": 9.0}},
    "traced_in_flight": {"rounds": 12, "clock": _TRACE, "cohort": _ONE_BY_ONE, "run": {"eval_seconds": 2.0}},
}
"""On top of `NINE`."""
