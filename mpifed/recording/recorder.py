"""Collecting rows in memory, and writing them to the trace in batches: on rank 0, beside the rounds that follow."""

import json
import math
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpifed.evaluation.scorer import Scores
from mpifed.ragged import Array
from mpifed.recording.rows import client_rows, round_row, update_rows
from mpifed.rounds.accumulator import FinishedRound
from mpifed.simulation import Simulation
from mpifed.storage import unpublished
from mpifed.storage.columns import EVALUATED, TABLES
from mpifed.storage.folder import RunFolder
from mpifed.storage.trace_writer import Tables, TraceWriter

_MOST_ROUNDS_HELD, MOST_UPDATES_HELD = 1024, 2**18
_PUBLICATION_SPACING = 100
"""Times as long as the last publication took, which bounds their share of the run."""
_SHORTEST_SPACING_SECONDS = 1.0


@dataclass
class _Batch:
    rounds: list[FinishedRound] = field(default_factory=list)
    rows: list[dict[str, float]] = field(default_factory=list)
    by_client: dict[str, Array] = field(default_factory=dict)
    updates: int = 0


class Recorder:
    def __init__(
        self, simulation: Simulation, folder: RunFolder, launches: list[Any], case: str, inputs: Mapping[str, Any]
    ) -> None:
        self._simulation, self._setup, self._world = simulation, simulation.setup, simulation.world
        self._folder, self._writer, self._launch = folder, TraceWriter(folder), len(launches) - 1
        self._attributes = {
            "config": self._setup.experiment.as_json(),
            "launches": json.dumps(launches),
            "case": case,
            "fingerprints": json.dumps(inputs),
        }
        self._columns = TABLES["rounds"] | simulation.evaluator.columns
        for part in self._setup.parts:
            self._columns |= part.columns
        self._blank_row = dict.fromkeys(self._columns, math.nan) | {"round": 0, "sim_time": 0.0, "participants": 0}
        self._batch, self._timings, self._publish_at = _Batch(), list[tuple[float, ...]](), 0.0
        self._background = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    @property
    def is_due(self) -> bool:
        is_full = len(self._batch.rows) >= _MOST_ROUNDS_HELD or self._batch.updates >= MOST_UPDATES_HELD
        is_idle = self._writing is None or self._writing.done()
        return is_full or (is_idle and self._world.rank == 0 and time.monotonic() >= self._publish_at)

    def begin(self, scores: Scores) -> None:
        """A new trace, with the untrained model's row."""
        with self._writer.editing() as tables:
            self._declare(tables, {name: np.array([value]) for name, value in (self._blank_row | scores.row).items()})
            tables.overwrite("clients", scores.by_client)

    def resume(self, after_round: int, scores: Scores | None) -> None:
        """The published trace up to that round. `scores` replace the evaluation in its last row."""
        self._writer.continue_published()
        with self._writer.editing() as tables:
            self._declare(tables, {})
            for table in ("rounds", "updates", "timings"):
                tables.write_from(table, after_round + 1, {})
            if scores:
                evaluated = [*EVALUATED, *self._simulation.evaluator.columns]
                tables.overwrite("rounds", dict.fromkeys(evaluated, math.nan) | scores.row, after_round)
                tables.overwrite("clients", scores.by_client)

    def add(self, finished: FinishedRound, scores: Scores) -> dict[str, float]:
        """On rank 0. Returns the round's row."""
        batch, row = self._batch, round_row(self._setup, finished, self._simulation.state)
        batch.rounds.append(finished)
        batch.rows.append(self._blank_row | row | scores.row)
        batch.by_client |= scores.by_client
        batch.updates += len(finished.plan.jobs)
        return dict(batch.rows[-1])

    def time(self, round_number: int, reading: tuple[float, ...]) -> None:
        """A round may be timed again, once the writing that it caused is over."""
        if self._timings and self._timings[-1][0] == round_number:
            self._timings.pop()
        self._timings.append((round_number, self._world.rank, self._launch, *reading))

    def collect_timings(self) -> Array:
        """On all ranks. Rank 0 gets everyone's, by round and then rank."""
        own, self._timings = np.array(self._timings), []
        return (self._world.gather_arrays(own).swapaxes(0, 1) if len(own) else own).reshape(-1, len(TABLES["timings"]))

    def start_writing(self, timings: Array, status: str = "running", reason: str = "") -> None:
        """Once `finish_writing` returns, all rows so far are safe on disk."""
        self.finish_writing()
        batch, self._batch = self._batch, _Batch()
        self._writing = self._background.submit(self._write, batch, timings, status, reason)

    def finish_writing(self) -> None:
        """Raises what the writing did."""
        if self._writing:
            self._writing.result()

    def close(self) -> None:
        self._background.shutdown()

    def _write(self, batch: _Batch, timings: Array, status: str, reason: str) -> None:
        started, rows = time.monotonic(), {"timings": dict(zip(TABLES["timings"], timings.T, strict=True))}
        if batch.rows:
            rows["rounds"] = {name: np.array([row[name] for row in batch.rows]) for name in batch.rows[0]}
            rows |= {"updates": update_rows(self._setup, batch.rounds), "clients": batch.by_client}
        with self._writer.editing() as tables:
            tables.attributes.update(self._attributes, status=status, reason=reason)
            tables.add(rows)
        if started >= self._publish_at or status != "running":
            self._writer.publish(last=status != "running")
            now = time.monotonic()
            self._publish_at = now + max(_PUBLICATION_SPACING * (now - started), _SHORTEST_SPACING_SECONDS)
        elif batch.rows:
            unpublished.save_rows(self._folder, rows)

    def _declare(self, tables: Tables, first_round: Mapping[str, Array]) -> None:
        experiment, federation = self._setup.experiment, self._setup.federation
        clients, of_clients = len(federation.names), dict(TABLES["clients"])
        counts, shape = of_clients.pop("label_counts"), (clients, len(federation.corpus.classes or ()))
        tables.declare("rounds", self._columns, experiment.rounds + 1, first_round)
        tables.declare(
            "updates", TABLES["updates"], int(experiment.rounds * experiment.cohort.updates_a_round(clients)), {}
        )
        tables.declare("clients", of_clients, clients, client_rows(self._setup))
        tables.declare_matrix("clients", "label_counts", counts, shape, federation.label_counts)
        tables.declare("timings", TABLES["timings"], experiment.rounds * self._world.size, {})
