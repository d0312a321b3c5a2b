"""The trace's tables: every column's type, unit and meaning."""

import math
from typing import NamedTuple

FORMAT_VERSION = 2
"""The layout of traces and checkpoints. Raising it needs an entry in migrations.py."""


class Column(NamedTuple):
    """A column of the trace. Its description and its unit are stored with it, and shown in the manual."""

    description: str
    unit: str = "1"
    dtype: str = "float64"
    blank: float = math.nan
    """What a column of floats has in the rows of a release that lacked it."""


def _count(description: str, unit: str = "1") -> Column:
    return Column(description, unit, "int64")


def _simulated(description: str) -> Column:
    return Column(description, "simulated s")


def _fraction(description: str) -> Column:
    return Column(description, "fraction")


EVALUATED = {
    "test_loss": Column("Global model's mean loss on the clients' test samples, or else the common ones"),
    "test_accuracy": _fraction("Global model's accuracy on those samples"),
    "validation_loss": Column("Global model's mean loss on the validation samples"),
    "validation_accuracy": _fraction("Global model's accuracy on the validation samples"),
    "personal_loss": Column("Personal models' mean loss on their clients' test samples"),
    "personal_accuracy": _fraction("Personal models' accuracy on those samples, pooled"),
    "personal_validation_loss": Column("Personal models' mean loss on the validation samples"),
    "personal_validation_accuracy": _fraction("Personal models' accuracy on the validation samples"),
    "unseen_loss": Column("Global model's mean loss on all samples of the clients that never train"),
    "unseen_accuracy": _fraction("Global model's accuracy on those samples"),
    "central_accuracy": _fraction("Global model's accuracy on the common test set, if clients have their own"),
    "gradient_norm": Column("Norm of the true objective's gradient, if `run.gradient_norm` is on"),
    "distance": Column("Distance to the true objective's optimum, for quadratics"),
}
"""The columns of /rounds that are NaN in a round without evaluation."""

TABLES = {
    "rounds": {
        "round": _count("Round number; 0 is the untrained model"),
        "sim_time": _simulated("The clock at the round's end"),
        "lr": Column("Local learning rate"),
        "participants": _count("Updates used"),
        "tau_eff": Column("Effective number of steps, sum c A"),
        "chi2": Column("Bias of the effective weights w, sum (p - w)^2 / w"),
        "slowdown": Column("Mean local steps over tau_eff"),
        "step_scale": Column("Sum of the coefficients"),
        "train_loss": Column("Weighted mean of the updates' loss"),
        **EVALUATED,
    },
    "updates": {
        "round": _count("The round in which the job ended"),
        "client": _count("Row of /clients"),
        "node": _count("Its edge or its cluster; else 0"),
        "status": Column("0 used, 1 late, 2 dropped", dtype="int8"),
        "steps": _count("Local steps that it was given"),
        "batch_size": _count("Largest batch that it was given", "samples"),
        "capacity": Column("Its width or its share of the rank; 1 for the whole model", blank=1),
        "normalizer": Column("A, the sum of the solver's weights on its gradients; 0 if not used"),
        "weight": Column("p, its share among the updates used; 0 if not used"),
        "coefficient": Column("c, which multiplies its difference; 0 if not used"),
        "staleness": _count("Server steps since its download", "rounds"),
        "start_time": _simulated("When its download began"),
        "download_seconds": _simulated("The part of link_seconds that came before computing"),
        "compute_seconds": _simulated("Time spent on local steps"),
        "link_seconds": _simulated("Time spent on both transfers"),
        "idle_seconds": _simulated("Time that its client then waits for the server's step"),
        "bytes_up": _count("Sent to the server, if the update was used", "bytes"),
        "bytes_down": _count("Sent to the client", "bytes"),
        "joules": Column("Energy that it really spent, if `[clock]` gives watts", "J"),
        "loss": Column("Mean batch loss over its steps"),
        "update_norm": Column("Norm of its difference"),
    },
    "clients": {
        "name": Column("Its id in the data, or its number", dtype="text"),
        "samples": _count("Training samples", "samples"),
        "validation_samples": _count("Its own validation samples", "samples"),
        "test_samples": _count("Its own test samples", "samples"),
        "weight": Column("P, its share in the true objective"),
        "step_seconds": _simulated("Time for one gradient on one batch, at time 0 and before jitter"),
        "byzantine": Column("Whether it attacks", dtype="bool"),
        "unseen": Column("Whether `partition.unseen_fraction` keeps it out of training", dtype="bool"),
        "node": _count("Its edge, or the cluster that it picked at the latest evaluation; else 0"),
        "label_counts": Column("Training samples of each class (2-D)", "samples", "int32"),
        "test_loss": Column("Global model's latest mean loss on its test samples"),
        "personal_loss": Column("Its personal model's latest mean loss on them"),
        "test_accuracy": _fraction("Global model's latest accuracy on its test samples"),
        "personal_accuracy": _fraction("Its personal model's latest accuracy on them"),
    },
    "timings": {
        "round": _count("Round number, from 1"),
        "rank": _count("MPI rank"),
        "launch": _count("Place in the `launches` attribute, from 0"),
        "train_seconds": Column("Local training, and the delays of `clock.real_time`", "s"),
        "wait_seconds": Column("Waiting for other ranks to finish training", "s"),
        "reduce_seconds": Column("The Allreduce, and moving client state", "s"),
        "eval_seconds": Column("Evaluation", "s"),
        "io_seconds": Column("Recording rows, and writing the trace and checkpoints", "s"),
        "total_seconds": Column("The whole round, with its schedule and server step", "s"),
        "peak_rss_bytes": _count("The rank's peak resident memory so far", "bytes"),
    },
}
