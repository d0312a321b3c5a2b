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


def round_row(setup: Setup, finished: FinishedRound, state: State) -> dict[str, float]:
    """Without the columns of evaluation."""
    end, weights = finished.plan.end, finished.weighting.cohort.weights
    row = {
        "round": end.round,
        "sim_time": end.time,
        "lr": setup.experiment.local.rate(end.round),
        "participants": len(weights),
        "train_loss": float((weights * finished.losses).sum()) if len(weights) else math.nan,
        **finished.weighting.measures(),
    }
    for name, values in finished.records.items():
        row[f"algorithm_{name}"] = float((weights * values).sum()) if len(weights) else math.nan
    for part in setup.parts:
        row |= part.row(state.server)
    return row


def update_rows(setup: Setup, rounds: Sequence[FinishedRound]) -> dict[str, Array]:
    jobs = joined([done.plan.jobs for done in rounds])
    numbers = np.repeat([done.plan.end.round for done in rounds], [len(done.plan.jobs) for done in rounds])
    used, costs = jobs["status"] == USED, setup.schedule.workload.costs

    def of_the_used(pieces: list[Array], otherwise: float) -> Array:
        if used.all():
            return np.concatenate(pieces)
        column = np.full(len(jobs), otherwise, np.float64)
        column[used] = np.concatenate(pieces)
        return column

    return {
        "round": numbers,
        **{
            name: jobs[name]
            for name in ("client", "status", "steps", "batch_size", "start_time", "compute_seconds", "download_seconds")
        },
        "normalizer": of_the_used([done.weighting.cohort.normalizers for done in rounds], 0),
        "weight": of_the_used([done.weighting.cohort.weights for done in rounds], 0),
        "coefficient": of_the_used([done.weighting.coefficients for done in rounds], 0),
        "staleness": numbers - jobs["started"],
        "link_seconds": jobs["download_seconds"] + jobs["upload_seconds"],
        "idle_seconds": np.concatenate([done.plan.idle_seconds for done in rounds]),
        "bytes_up": costs.bytes_up * used,
        "bytes_down": np.full(len(jobs), costs.bytes_down),
        "joules": setup.schedule.workload.speeds.joules(jobs),
        "loss": of_the_used([done.losses for done in rounds], math.nan),
        "update_norm": of_the_used([done.norms for done in rounds], math.nan),
    }


def client_rows(setup: Setup) -> dict[str, Array]:
    federation = setup.federation
    return {
        "name": federation.names,
        "samples": federation.train.sizes,
        "validation_samples": federation.validation.sizes,
        "test_samples": federation.test.sizes,
        "weight": federation.shares,
        "step_seconds": setup.schedule.workload.speeds.step_seconds,
        "byzantine": byzantine_clients(setup.experiment, federation),
        "unseen": federation.unseen.sizes > 0,
    }
