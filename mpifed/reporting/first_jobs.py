"""The jobs of a run's first rounds, with those that were still in flight then."""

import bisect
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from mpifed.errors import BadInput
from mpifed.ragged import Array
from mpifed.schedule.jobs import SAME_INSTANT
from mpifed.storage import hdf5
from mpifed.storage.folder import CHECKPOINT
from mpifed.storage.reading import Columns, columns_of, read_from_trace

ROUNDS = 3
_COLUMNS = ("client", "status", "steps", "start_time", "download_seconds", "compute_seconds", "link_seconds")


class FirstJobs(NamedTuple):
    """What a timeline shows."""

    round_ends: Array
    """The simulated time at which each of the first rounds ended."""
    jobs: Columns
    """Some columns of /updates, for the jobs that had started by the last of those times."""

    @property
    def is_in_flight(self) -> Array:
        """Whether each job goes on after the last of the rounds."""
        ends = self.jobs["start_time"] + self.jobs["compute_seconds"] + self.jobs["link_seconds"]
        return np.asarray(ends > self.round_ends[-1] * (1 + 4 * SAME_INSTANT))


def read_first_jobs(path: Path) -> FirstJobs:
    """Return the jobs of the first rounds, from the trace at that path and the checkpoint beside it.

    An asynchronous round may be a single arrival. So there, `ROUNDS` times as many jobs must end as are under way.
    """
    unrecorded = _in_flight_at_checkpoint(path.with_name(CHECKPOINT))
    return read_from_trace(path, lambda trace: _first_jobs(trace, unrecorded))


def _first_jobs(trace: h5py.File, unrecorded: Columns | None) -> FirstJobs:
    first = _jobs_until(trace, ROUNDS, unrecorded)
    in_flight = int(first.is_in_flight.sum())
    rounds_of_rows = trace["updates/round"]
    if not (in_flight and len(rounds_of_rows)):
        return first
    last_row = min(ROUNDS * (in_flight + 1), len(rounds_of_rows)) - 1
    return _jobs_until(trace, max(int(rounds_of_rows[last_row]), ROUNDS), unrecorded)


def _jobs_until(trace: h5py.File, last_round: int, unrecorded: Columns | None) -> FirstJobs:
    round_ends = trace["rounds/sim_time"][1 : last_round + 1]
    table = trace["updates"]
    names = (*_COLUMNS, "idle_seconds")
    own_rows = bisect.bisect_right(table["round"], last_round)
    pieces = [columns_of(table, names, slice(own_rows))]

    # A job has its row in the round in which it ends, which may be any later one.
    for rows in hdf5.row_chunks(table["round"]):
        has_started = table["start_time"][rows] < round_ends[-1]
        has_started[: max(own_rows - rows.start, 0)] = False
        if has_started.any():
            pieces.append(_taken(columns_of(table, names, rows), has_started))
    jobs = _joined(pieces)

    if unrecorded is not None:
        # The trace of a running job may be ahead of its checkpoint.
        recorded = set(_identities(jobs))
        is_new = np.array([identity not in recorded for identity in _identities(unrecorded)], bool)
        jobs = _joined([jobs, _taken(unrecorded, is_new & (unrecorded["start_time"] < round_ends[-1]))])
    return FirstJobs(round_ends, jobs)


def _in_flight_at_checkpoint(path: Path) -> Columns | None:
    """Return the jobs that had not ended at the checkpoint. A report needs only the trace, so there may be none."""
    with suppress(BadInput), hdf5.reading(path, "checkpoint", cure="") as file:
        jobs = file["in_flight"][()]
        link_seconds = jobs["download_seconds"] + jobs["upload_seconds"]
        columns = {name: link_seconds if name == "link_seconds" else jobs[name] for name in _COLUMNS}
        return columns | {"idle_seconds": np.zeros(len(jobs))}
    return None


def _identities(jobs: Columns) -> list[tuple[int, float]]:
    return list(zip(jobs["client"].tolist(), jobs["start_time"].tolist(), strict=True))


def _taken(jobs: Columns, flags: Array) -> Columns:
    return {name: values[flags] for name, values in jobs.items()}


def _joined(pieces: list[Columns]) -> Columns:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
