"""Finished rounds as rows of the trace's tables."""

import math
from collections.abc import Sequence

import numpy as np

from mpifed.ragged import Array
from mpifed.rounds.accumulator import FinishedRound
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.schedule.jobs import USED, joined
from mpifed.uploads.attacks.attackers import byzantine_clients

_COPIED_FROM_JOBS = (
    "client",
    "node",
    "status",
    "steps",
    "batch_size",
    "capacity",
    "start_time",
    "compute_seconds",
    "download_seconds",
)


def round_row(setup: Setup, finished: FinishedRound, state: State) -> dict[str, float]:
    """Return a round's row of /rounds, without the columns of evaluation."""
    end = finished.plan.end
    weights = finished.weighting.cohort.weights
    row = {
        "round": end.round,
        "sim_time": end.time,
        "lr": setup.experiment.local.rate(end.round),
        "participants": len(weights),
        "train_loss": _weighted_mean(finished.losses, weights),
        **finished.weighting.measures(),
    }
    for name, values in finished.records.items():
        row[f"algorithm_{name}"] = _weighted_mean(values, weights)
    for part in setup.parts:
        row |= part.row(state.server)
    return row


def _weighted_mean(values: Array, weights: Array) -> float:
    """The weights add up to 1. A round without updates has no mean."""
    return float((weights * values).sum()) if len(weights) else math.nan


def update_rows(setup: Setup, rounds: Sequence[FinishedRound]) -> dict[str, Array]:
    """Return the columns of /updates, with a row for each job of those rounds."""
    plans = [finished.plan for finished in rounds]
    weightings = [finished.weighting for finished in rounds]
    jobs = joined([plan.jobs for plan in plans])
    round_numbers = np.repeat([plan.end.round for plan in plans], [len(plan.jobs) for plan in plans])
    used = jobs["status"] == USED

    def column_of_used(pieces: list[Array], otherwise: float) -> Array:
        """Spread values that only the used jobs have over the rows of all jobs."""
        if used.all():
            return np.concatenate(pieces)
        column = np.full(len(jobs), otherwise, np.float64)
        column[used] = np.concatenate(pieces)
        return column

    return {
        "round": round_numbers,
        **{name: jobs[name] for name in _COPIED_FROM_JOBS},
        "normalizer": column_of_used([weighting.cohort.normalizers for weighting in weightings], 0),
        "weight": column_of_used([weighting.cohort.weights for weighting in weightings], 0),
        "coefficient": column_of_used([weighting.coefficients for weighting in weightings], 0),
        "staleness": round_numbers - jobs["started"],
        "link_seconds": jobs["download_seconds"] + jobs["upload_seconds"],
        "idle_seconds": np.concatenate([plan.idle_seconds for plan in plans]),
        "bytes_up": jobs["bytes_up"] * used,
        "bytes_down": jobs["bytes_down"],
        "joules": setup.policy.workload.speeds.joules(jobs),
        "loss": column_of_used([finished.losses for finished in rounds], math.nan),
        "update_norm": column_of_used([finished.norms for finished in rounds], math.nan),
        **{
            f"algorithm_{name}": column_of_used([finished.records[name] for finished in rounds], math.nan)
            for name in setup.runner.algorithm.records
        },
    }


def client_rows(setup: Setup) -> dict[str, Array]:
    """Return the columns of /clients that stay the same throughout a run."""
    federation = setup.federation
    return {
        "name": federation.names,
        "samples": federation.train.sizes,
        "validation_samples": federation.validation.sizes,
        "test_samples": federation.test.sizes,
        "weight": federation.shares,
        "step_seconds": setup.policy.workload.speeds.step_seconds,
        "byzantine": byzantine_clients(setup.experiment, federation),
        "unseen": federation.unseen.sizes > 0,
        "node": setup.topology.client_nodes(),
    }
