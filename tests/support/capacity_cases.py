"""Smaller models as layers of settings, on top of `NINE`."""

from plain_slices import PlainMlp, PlainResidual


def mlp(input_shape, outputs):
    return PlainMlp()


def residual(input_shape, outputs, norm):
    return PlainResidual(norm=norm)


def of_norm(norm):
    """`static` is BatchNorm under model.static_norm."""
    args = {"norm": "batch" if norm == "static" else norm}
    model = {"kind": "python", "factory": f"{__file__}:residual", "args": args, "static_norm": norm == "static"}
    return {"model": model, "data": {"args": {"shape": [2, 4, 4]}}}


def slices(kind, **more):
    return {"capacity": {"kind": kind, "levels": [1, 0.5, 0.25], "assign": "random", **more}}


SLICING_KINDS = ("heterofl", "fedrolex", "dropout")
MLP = {"model": {"kind": "python", "factory": f"{__file__}:mlp"}}
BUFFERED = {
    "cohort": {"kind": "buffered", "concurrency": 4, "buffer": 2},
    "clock": {"step_seconds": {"kind": "lognormal", "median": 1.0, "sigma": 0.7}},
}
SIGNS = {"compression": {"kind": "sign", "error_feedback": True}, "algorithm": {"kind": "fedavg"}}
PERSONAL_HEAD = {"model": MLP["model"] | {"personal": ["head.*"]}}
_DEADLINE = {"work": {"kind": "deadline", "seconds": 3.0, "max_steps": 6}, "clock": BUFFERED["clock"]}
CAPACITY = {
    "heterofl_batch_norm": of_norm("batch") | slices("heterofl", assign="speed") | _DEADLINE,
    "fedrolex_static_norm": of_norm("static") | slices("fedrolex") | BUFFERED | {"run": {"eval_every": 3}},
    "dropout_group_norm": of_norm("group") | slices("dropout", mask_labels=True) | {"server": {"kind": "adam"}},
    "fitting_personal_signs": PERSONAL_HEAD | slices("fedrolex", assign="fit", seconds=2.0) | BUFFERED | SIGNS,
}
