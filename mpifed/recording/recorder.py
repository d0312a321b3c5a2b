"""Collecting the trace's rows in memory, and writing them in batches, beside the rounds that follow."""

import json
import math
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpifed.evaluation.scorer import Scores
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.recording.in_flight import IN_FLIGHT_COLUMNS, in_flight_row
from mpifed.recording.rows import client_rows, round_row, update_rows
from mpifed.rounds.accumulator import FinishedRound
from mpifed.simulation import Simulation
from mpifed.storage import unpublished
from mpifed.storage.columns import EVALUATED, TABLES
from mpifed.storage.folder import RunFolder
from mpifed.storage.trace_writer import Tables, TraceWriter

MOST_UPDATES_HELD = 2**18
_MOST_ROUNDS_HELD = 1024
_TIMED_ROUNDS = 256
"""The rounds to expect of a run that the clock ends. Its `rounds` is only a bound, often a huge one."""
_PUBLICATION_SPACING = 100
"""The next publication waits this many times as long as the last one took, which bounds their share of the run."""
_SHORTEST_SPACING_SECONDS = 1.0


@dataclass
class _PendingRounds:
    """The rounds that have not been written yet."""

    finished: list[FinishedRound] = field(default_factory=list)
    rows: list[dict[str, float]] = field(default_factory=list)
    client_scores: dict[str, Array] = field(default_factory=dict)
    updates: int = 0


class Recorder:
    """Keeps a run's trace. Every rank collects its own timings, and rank 0 does all the rest, writing in a thread.

    Rows go to a working copy, which is published as `trace.h5` from time to time. Until then, they are also saved
    beside it, so that a killed job loses none that its checkpoint needs.
    """

    def __init__(
        self, simulation: Simulation, folder: RunFolder, launches: list[Any], case: str, fingerprints: Mapping[str, Any]
    ) -> None:
        self._simulation = simulation
        self._setup = simulation.setup
        self._world = simulation.world
        self._folder = folder
        self._writer = TraceWriter(folder)
        self._launch_number = len(launches) - 1
        self._attributes = {
            "config": self._setup.experiment.as_json(),
            "launches": json.dumps(launches),
            "case": case,
            "fingerprints": json.dumps(fingerprints),
        }

        self._round_columns = TABLES["rounds"] | simulation.evaluator.columns
        self._has_jobs_in_flight = self._setup.experiment.has(Trait.ASYNCHRONOUS)
        if self._has_jobs_in_flight:
            self._round_columns |= IN_FLIGHT_COLUMNS
        for part in self._setup.parts:
            self._round_columns |= part.columns
        self._blank_row = dict.fromkeys(self._round_columns, math.nan)
        self._blank_row |= {"round": 0, "sim_time": 0.0, "participants": 0}

        self._pending = _PendingRounds()
        self._timings: list[tuple[float, ...]] = []
        self._next_publication = 0.0
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    @property
    def is_due(self) -> bool:
        """Whether to write now: many rows are pending, or it is time to publish and no writing is under way."""
        if len(self._pending.rows) >= _MOST_ROUNDS_HELD or self._pending.updates >= MOST_UPDATES_HELD:
            return True
        is_idle = self._writing is None or self._writing.done()
        return is_idle and self._world.rank == 0 and time.monotonic() >= self._next_publication

    def begin_trace(self, scores: Scores) -> None:
        """Start a new trace, with the untrained model's row."""
        first_row = self._blank_row | scores.row
        with self._writer.editing() as tables:
            self._declare(tables, {name: np.array([value]) for name, value in first_row.items()})
            tables.overwrite("clients", scores.by_client)

    def resume_trace(self, after_round: int, scores: Scores | None) -> None:
        """Go on with the published trace, cut after that round. Any `scores` replace the evaluation of that round."""
        self._writer.continue_published()
        with self._writer.editing() as tables:
            self._declare(tables, {})
            for table in ("rounds", "updates", "timings"):
                tables.write_from(table, after_round + 1, {})
            if scores:
                unmeasured = dict.fromkeys([*EVALUATED, *self._simulation.evaluator.columns], math.nan)
                tables.overwrite("rounds", unmeasured | scores.row, after_round)
                tables.overwrite("clients", scores.by_client)

    def add_round(self, finished: FinishedRound, scores: Scores) -> dict[str, float]:
        """Hold a finished round for writing, and return a copy of its row."""
        row = self._blank_row | round_row(self._setup, finished, self._simulation.state) | scores.row
        if self._has_jobs_in_flight:
            row |= in_flight_row(self._setup, self._simulation.state.clock)
        pending = self._pending
        pending.finished.append(finished)
        pending.rows.append(row)
        pending.client_scores |= scores.by_client
        pending.updates += len(finished.plan.jobs)
        return dict(row)

    def set_timing(self, round_number: int, reading: tuple[float, ...]) -> None:
        """Hold this rank's timing of a round. A round may be timed again, once the writing that it caused is over."""
        if self._timings and self._timings[-1][0] == round_number:
            self._timings.pop()
        self._timings.append((round_number, self._world.rank, self._launch_number, *reading))

    def collect_timings(self) -> Array:
        """Hand the pending timings to rank 0, ordered by round and then by rank. All ranks call it together."""
        timings = np.array(self._timings)
        self._timings = []
        if len(timings):
            timings = self._world.gather_arrays(timings).swapaxes(0, 1)
        return timings.reshape(-1, len(TABLES["timings"]))

    def start_writing(self, timings: Array, status: str, reason: str) -> None:
        """Hand the pending rows to the thread."""
        self.finish_writing()
        pending = self._pending
        self._pending = _PendingRounds()
        self._writing = self._thread.submit(self._write, pending, timings, status, reason)

    def finish_writing(self) -> None:
        """Wait until the rows that were handed to the thread are safe on disk, or raise what went wrong there."""
        if self._writing:
            self._writing.result()

    def close(self) -> None:
        self._thread.shutdown()

    def _write(self, pending: _PendingRounds, timings: Array, status: str, reason: str) -> None:
        started = time.monotonic()
        rows = {"timings": dict(zip(TABLES["timings"], timings.T, strict=True))}
        if pending.rows:
            rows["rounds"] = {name: np.array([row[name] for row in pending.rows]) for name in pending.rows[0]}
            rows["updates"] = update_rows(self._setup, pending.finished)
            rows["clients"] = pending.client_scores
        with self._writer.editing() as tables:
            tables.attributes.update(self._attributes, status=status, reason=reason)
            tables.add(rows)

        is_last = status != "running"
        if is_last or started >= self._next_publication:
            self._writer.publish(last=is_last)
            now = time.monotonic()
            self._next_publication = now + max(_PUBLICATION_SPACING * (now - started), _SHORTEST_SPACING_SECONDS)
        elif pending.rows:
            unpublished.save_rows(self._folder, rows)

    def _declare(self, tables: Tables, first_round: Mapping[str, Array]) -> None:
        """Make the tables and columns that the trace lacks, sized for the rows that the run is expected to have."""
        experiment = self._setup.experiment
        federation = self._setup.federation
        clients = len(federation.names)
        rounds = min(experiment.rounds, _TIMED_ROUNDS) if experiment.stop.sim_seconds else experiment.rounds
        expected_updates = int(rounds * experiment.cohort.updates_a_round(clients))
        client_columns = dict(TABLES["clients"])
        counts_column = client_columns.pop("label_counts")
        counts_shape = (clients, len(federation.corpus.classes or ()))

        tables.declare("rounds", self._round_columns, rounds + 1, first_round)
        tables.declare("updates", TABLES["updates"] | self._setup.runner.update_columns, expected_updates, {})
        tables.declare("clients", client_columns, clients, client_rows(self._setup))
        tables.declare_matrix("clients", "label_counts", counts_column, counts_shape, federation.label_counts)
        tables.declare("timings", TABLES["timings"], rounds * self._world.size, {})
