"""Every algorithm and solver as a layer of settings, for the tests that hold them all to one law."""

from helpers import TESTS, own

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
    "buffered_batch_norm": _model("batch_norm", **_BUFFERED),
    "ditto_batch_norm": _model("batch_norm", **ALGORITHMS["ditto"]),
    "measured": {"run": {"gradient_norm": True, "eval_every": 3}, "partition": {"validation_fraction": 0.2}},
}
EVERY_CASE = ALGORITHMS | OWN_ALGORITHM | MODELS | {"noisy": NOISY}
SINGLE_ONLY = {"Awkward", "raw_features", "lstm", "own_loss"}
"""The cases that the compiled engine does not take."""
WITH_NORMS = {"group_norm"} | {name for name in MODELS if name.endswith("batch_norm")}

NINE = {"data": {"args": {"sizes": [9, 14, 1, 23, 8, 5, 17, 11, 6]}}, "cohort": {"kind": "uniform", "size": 7}}
_NOISE = {"clip_norm": 0.3, "noise_multiplier": 0.2}
_FEEDBACK, _TWO = {"error_feedback": True}, {"tolerate": 2}
_COMPRESSORS = [
    {"kind": "top_k", "share": 0.2},
    {"kind": "random_k", "share": 0.4},
    {"kind": "qsgd", "bits": 3, "bucket_size": 16},
    {"kind": "sign"},
    {"kind": "low_rank", "rank": 2},
]
_RULES = ("median", "trimmed_mean", "krum", "multi_krum", "geometric_median")
_UPLOADS = {
    "clipping": {"privacy": _NOISE | {"noise_multiplier": 0}},
    "private_poisson": {"privacy": _NOISE | {"noise_multiplier": 1.0}, "cohort": {"kind": "poisson", "rate": 0.2}},
    "private_weighted": {"privacy": _NOISE, "cohort": {"kind": "weighted"}, "server": {"kind": "adam"}},
    "private_late": {"privacy": _NOISE, "cohort": {"keep": 4}, "clock": {"dropout": 0.4}},
    "private_buffered": {"privacy": _NOISE, "cohort": _BUFFERED["cohort"] | {"min_separation": 2}},
    "private_adaptive": {"privacy": _NOISE | {"clip_quantile": 0.3}},
    "private_correlated": {"privacy": _NOISE | {"correlation": 0.7}, "cohort": {"size": 3, "min_separation": 3}},
    "private_imagined": {
        "privacy": _NOISE
        | {"noise_multiplier": 1.0, "clip_quantile": 0.5, "noise_cohort": 50, "noise_population": 5000}
    },
    "private_top_k": {"privacy": _NOISE, "compression": _COMPRESSORS[0] | _FEEDBACK},
    **{one["kind"]: {"compression": one} for one in _COMPRESSORS},
    **{f"{one['kind']}_feedback": {"compression": one | _FEEDBACK, "clock": {"dropout": 0.2}} for one in _COMPRESSORS},
    **{kind: {"aggregator": {"kind": kind} | _TWO, "clock": {"dropout": 0.2}} for kind in _RULES},
    "centered_clipping": {"aggregator": {"kind": "centered_clipping", "radius": 0.05}},
    "mixing": {"aggregator": {"mixing": True} | _TWO},
    "bucketing": {"aggregator": {"kind": "median", "bucketing": 2}},
    "median_buffered": {"aggregator": {"kind": "median"}, "cohort": _BUFFERED["cohort"] | {"buffer": 3}},
    "median_of_few": {"aggregator": {"kind": "median"}, "cohort": {"kind": "poisson", "rate": 0.2}},
    **{kind: {"byzantine": {"kind": kind, "count": 3}} for kind in ("sign_flip", "label_flip", "alie", "ipm")},
    "gaussian": {"byzantine": {"kind": "gaussian", "sigma": 0.1, "clients": [0, 4]}},
    "all_at_once": {
        "byzantine": {"kind": "alie", "count": 2},
        "compression": _COMPRESSORS[0] | _FEEDBACK,
        "aggregator": {"kind": "trimmed_mean", "tolerate": 1, "mixing": True, "bucketing": 2},
    },
}
UPLOADS = {
    f"{name}_{rule['kind']}": case | {"algorithm": rule, "local": _MOMENTUM}
    for name, case in _UPLOADS.items()
    for rule in ({"kind": "fedavg"}, {"kind": "fednova"} | ({"tau_eff": 6.0} if "privacy" in case else {}))
}
"""On top of `NINE`."""
_OWN = {"compression": "Rounding", "aggregator": "RandomHalf", "cohort": "LeastSeen"}
CHOICES = {
    "power_of_choice": {"cohort": {"kind": "power_of_choice", "size": 2, "candidates": 5, "min_separation": 2}},
    **{f"own_{section}": {section: {"kind": "python", "factory": own(name)}} for section, name in _OWN.items()},
    "target_epsilon": {
        "privacy": {"clip_norm": 0.3, "epsilon": 20.0, "correlation": "auto"},
        "cohort": {"size": 3, "min_separation": 3},
        "algorithm": {"kind": "ditto", "lam": 0.4},
    },
    "early_stop": {"rounds": 9, "stop": {"loss": 0.7}, "partition": {"validation_fraction": 0.2}},
}
"""Likewise, but without a plain form."""


def _task(data, task, model=None):
    return {
        "data": {"factory": own(data)},
        "model": {"task": task} | ({"kind": "python", "factory": own(model)} if model else {}),
    }


TASKS = {
    "multilabel": _task("flags", "multilabel"),
    "tokens": _task("sentences", "tokens", "NextToken"),
    "segmentation": _task("masks", "segmentation", "by_pixel"),
    "shaped_regression": _task("noisy_copies", "regression", "by_pixel"),
    "named_inputs": _task("named_inputs", "classification", "TwoInputs"),
}
_HEAD = {"model": {"personal": ["2.*"]}}
_FEDBN = {"model": {"kind": "python", "factory": own("batch_norm"), "personal": ["batch_norm"]}}
PERSONAL = {
    "fedper": _HEAD,
    "fedbn": _FEDBN,
    "fedrep": {"algorithm": {"kind": "fedrep", "head_steps": 2}, "local": _MOMENTUM},
    "finetuned": {"algorithm": {"finetune_steps": 3}},
    "personal_scaffold": _HEAD | ALGORITHMS["scaffold"],
    "personal_ditto": _FEDBN | ALGORITHMS["ditto"],
    "personal_top_k": _HEAD | {"compression": _COMPRESSORS[0] | _FEEDBACK, "aggregator": {"kind": "median"}},
    "personal_private": _FEDBN | {"privacy": _NOISE, "algorithm": {"kind": "fedavg"}},
    "own_loss_and_mask": {"algorithm": {"kind": "python", "factory": own("Contrasting")}},
}

STORED_FILES = TESTS / "release_3403a47"
_SPEEDS = {"step_seconds": {"kind": "lognormal", "median": 1.0, "sigma": 0.7}, "jitter": 0.2}
_LINKS = {"uplink_mbps": 0.01, "downlink_mbps": 0.02, "latency_seconds": 0.1}
_ONLINE = {"availability": STORED_FILES / "online.csv"}
CLOCKS = {
    "links_and_energy": {"clock": _SPEEDS | _LINKS | {"compute_watts": 2.0, "radio_watts": 1.0}},
    "deadline": {"clock": _SPEEDS | _LINKS, "work": {"kind": "deadline", "seconds": 6.0, "max_steps": 8}},
    "first_arrivals": {"clock": _SPEEDS, "cohort": {"keep": 4}},
    "devices_file": {"clock": {"devices": STORED_FILES / "devices.csv"}},
    "online_deadline": {"clock": _SPEEDS | _ONLINE, "work": {"kind": "deadline", "seconds": 6.0}},
    "online_buffered": {"clock": _SPEEDS | _ONLINE, "cohort": _BUFFERED["cohort"]},
    "simulated_time_limit": {"rounds": 9, "clock": _SPEEDS, "stop": {"sim_seconds": 30.0}},
}
"""On top of `NINE`."""
_VISITS = {"kind": "csv", "path": STORED_FILES / "visits.csv", "client": "site"}
_TABLE = _VISITS | {"exclude": ["remark"], "categorical": "auto", "missing": "mean", "normalize": "feature"}
_REMARKS = _VISITS | {"text": "remark", "split": "split"}
_LSTM = {"kind": "lstm", "embedding": 3, "hidden": [4]}
_HELD_OUT = {"test_fraction": 0.2, "validation_fraction": 0.1}
_DEALT = _TABLE | {"client": None, "exclude": ["remark", "site", "split"]}
BROUGHT = {
    "table": {"data": _TABLE | {"split": "split"}},
    "table_held_out": {"data": _DEALT | {"client": "site", "exclude": ["remark", "split"]}, "partition": _HELD_OUT},
    "table_without_gaps": {"data": _DEALT | {"missing": "drop"}, "partition": _HELD_OUT | {"clients": 4}},
    "unseen_clients": {"data": _TABLE | {"split": "split"}, "partition": {"unseen_fraction": 0.25}},
    "by_dirichlet": {"data": _DEALT, "partition": _HELD_OUT | {"kind": "dirichlet", "alpha": 0.5, "clients": 4}},
    "by_labels": {"data": _DEALT, "partition": _HELD_OUT | {"kind": "labels", "per_client": 2, "clients": 4}},
    "by_quantity": {"data": _DEALT, "partition": _HELD_OUT | {"kind": "quantity", "alpha": 2.0, "clients": 4}},
    "words": {"data": _REMARKS, "model": _LSTM},
    "words_held_out": {"data": _VISITS | {"text": "remark"}, "model": _LSTM, "partition": _HELD_OUT},
    "next_characters": {
        "data": _REMARKS | {"tokenizer": "characters", "max_length": 12},
        "model": _LSTM | {"task": "tokens"},
    },
}
SINCE_THE_FIRST_RELEASE = {
    **{name: (BLOBS, NINE, case) for name, case in (UPLOADS | CHOICES | CLOCKS).items()},
    **{name: (BLOBS, case) for name, case in (TASKS | PERSONAL | BROUGHT).items()},
}
"""Each as its layers."""
RARE_WORDS = {
    "data": {"kind": "csv", "path": STORED_FILES / "rare_words.csv", "text": "text"},
    "partition": {"clients": 3, "test_fraction": 0.3},
    "model": _LSTM,
}
"""The second release took the held-out samples' words into its vocabulary."""
