"""Every algorithm and solver as a layer of settings, for the tests that hold them all to one law."""

from helpers import own

BLOBS = {
    "rounds": 4,
    "data": {"kind": "python", "factory": own("blobs")},
    "model": {"kind": "mlp", "hidden": [7]},
    "local": {"lr": 0.05, "batch_size": 5},
    "cohort": {"kind": "uniform", "size": 3},
    "work": {"epochs": {"low": 1, "high": 3}},
    "run": {"device": "cpu"},
}
FLOAT64 = {"run": {"dtype": "float64"}}
_MOMENTUM, _PFEDME = {"momentum": 0.9}, {"kind": "pfedme", "lam": 3.0, "inner_lr": 0.05, "inner_steps": 3}
_BUFFERED = {
    "cohort": {"kind": "buffered", "concurrency": 4, "buffer": 2},
    "clock": {"step_seconds": [1.0, 0.3, 2.0, 1.1, 0.7], "dropout": 0.1},
    "local": {"cosine_rounds": 6},
}

ALGORITHMS = {
    "fedavg": {"algorithm": {"kind": "fedavg"}},
    "fedavg_uniform_weights": {"algorithm": {"kind": "fedavg", "weights": "uniform"}},
    "fedavg_unbiased": {"algorithm": {"kind": "fedavg"}, "cohort": {"renormalize": False}},
    "fedavg_adamw": {"algorithm": {"kind": "fedavg"}, "local": {"kind": "adamw", "weight_decay": 0.1}},
    "fedprox": {"algorithm": {"kind": "fedprox"}, "local": {"mu": 0.5}},
    "fednova": {},
    "fednova_momentum": {"local": _MOMENTUM | {"weight_decay": 0.01}},
    "fednova_nesterov": {"local": _MOMENTUM | {"nesterov": True, "mu": 0.2}},
    "fednova_decays": {"local": {"within_round_decay": 0.8, "decay_rounds": [1, 3], "decay_factor": 0.5}},
    "fednova_everything": {
        "local": _MOMENTUM | {"mu": 0.3, "within_round_decay": 0.9, "clip_norm": 0.5, "cosine_rounds": 3}
    },
    "fednova_steps": {"algorithm": {"tau_eff": "steps"}, "local": {"mu": 0.5}},
    "fednova_harmonic": {"algorithm": {"tau_eff": "harmonic"}, "cohort": {"kind": "weighted", "size": 4}},
    "fednova_fixed": {"algorithm": {"tau_eff": 2.5, "normalize_by": "steps"}, "local": _MOMENTUM},
    "fednova_adamw": {"algorithm": {"normalize_by": "steps"}, "local": {"kind": "adamw", "clip_norm": 0.5}},
    "variance_reduced": {"algorithm": {"variance_reduction": True}, "local": _MOMENTUM},
    "scaffold": {"algorithm": {"kind": "scaffold"}, "local": _MOMENTUM},
    "feddyn": {"algorithm": {"kind": "feddyn", "alpha": 0.3}},
    "server_momentum": {"server": _MOMENTUM | {"lr": 0.7}, "local": {"decay_rounds": [2], "decay_factor": 0.1}},
    "adam": {"server": {"kind": "adam"}},
    "yogi": {"server": {"kind": "yogi"}, "algorithm": {"kind": "fedavg"}},
    "adagrad": {"server": {"kind": "adagrad"}},
    "pfedme": {"algorithm": _PFEDME, "server": {"lr": 2.0}, "local": {"weight_decay": 0.01}},
    "pfedme_normalized": {"algorithm": _PFEDME | {"normalize_by": "steps"}},
    "perfedavg": {"algorithm": {"kind": "perfedavg", "inner_lr": 0.1}},
    "perfedavg_hessian_free": {
        "algorithm": {"kind": "perfedavg", "inner_lr": 0.1, "hessian_free": True, "normalize_by": "steps"}
    },
    "ditto": {"algorithm": {"kind": "ditto", "lam": 0.4}},
    "local": {"algorithm": {"kind": "local"}},
    "fedbuff": _BUFFERED | {"algorithm": {"kind": "fedavg"}},
    "fedbuff_normalized": _BUFFERED | {"server": _MOMENTUM},
}
OWN_ALGORITHM = {"own": {"algorithm": {"kind": "python", "factory": own("Remembering"), "args": {"carry": 0.5}}}}
NOISY = {"algorithm": {"kind": "python", "factory": own("Noisy")}}


def _model(name, **more):
    return {"model": {"kind": "python", "factory": own(name)}, "server": _MOMENTUM, **more}


_IMAGES = {"data": {"args": {"shape": [1, 17, 18]}}}
_WIDE_AND_REPEATED = {
    "data": {"args": {"shape": [131], "sizes": [9, 14, 1, 23, 19]}},
    "model": {"hidden": [67]},
    "work": {"epochs": {"low": 1, "high": 6}},
}
MODELS = {
    **{name: _model(name) for name in ("batch_norm", "group_norm", "dropout", "Awkward")},
    "raw_features": _model("norm_first", data={"args": {"scale": 1e6}}),
    "lstm": _model("Recurrent", data={"factory": own("tokens")}),
    "own_loss": {"model": {"loss": own("smoothed"), "metrics": {"seen": own("samples_seen")}}},
    "regression": {"data": {"factory": own("line")}, "model": {"loss": "mse"}, "local": {"lr": 0.002}},
    "lenet": _IMAGES | {"model": {"kind": "lenet"}, "server": _MOMENTUM},
    "lenet_float64": _IMAGES | {"model": {"kind": "lenet"}} | FLOAT64,
    "wide_odd": {"data": {"args": {"shape": [131]}}, "model": {"hidden": [67, 3]}, "local": {"batch_size": 3}},
    "odd_float64": {"data": {"args": {"shape": [131]}}, "model": {"hidden": [67]}, "local": {"batch_size": 1}}
    | FLOAT64,
    "gram_form": _WIDE_AND_REPEATED,
    "gram_form_buffered": _WIDE_AND_REPEATED | _BUFFERED | FLOAT64,
    "buffered_batch_norm": _model("batch_norm", **_BUFFERED),
    "ditto_batch_norm": _model("batch_norm", **ALGORITHMS["ditto"]),
    "measured": {"run": {"gradient_norm": True, "eval_every": 3}, "partition": {"validation_fraction": 0.2}},
}
EVERY_CASE = ALGORITHMS | OWN_ALGORITHM | MODELS | {"noisy": NOISY}
SINGLE_ONLY = {"group_norm", "Awkward", "raw_features", "lstm", "own_loss"} | {
    name for name in MODELS if name.endswith("batch_norm")
}
