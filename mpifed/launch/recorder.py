"""Collecting rows in memory, and writing them to the trace in batches. Only rank 0 touches the file."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mpifed.evaluation.measure import Scores
from mpifed.launch.rows import client_rows, round_row, update_rows
from mpifed.ragged import Array
from mpifed.rounds.pool import FinishedRound
from mpifed.simulation import Simulation
from mpifed.storage.columns import EVALUATED, TABLES
from mpifed.storage.folder import RunFolder
from mpifed.storage.trace_writer import Tables, TraceWriter

_MOST_ROUNDS_HELD, _MOST_UPDATES_HELD = 1024, 2**17


class Recorder:
    def __init__(self, simulation: Simulation, folder: RunFolder, launches: list[Any], case: str) -> None:
        self._simulation, self._problem, self._world = simulation, simulation.problem, simulation.world
        self._writer, self._launch = TraceWriter(folder), len(launches) - 1
        self._attributes = {
            "config": self._problem.experiment.as_json(),
            "launches": json.dumps(launches),
            "case": case,
        }
        self._columns = TABLES["rounds"] | simulation.evaluator.columns
        for part in self._problem.parts:
            self._columns |= part.columns
        self._blank_row = dict.fromkeys(self._columns, math.nan) | {"round": 0, "sim_time": 0.0, "participants": 0}
        self._rounds: list[FinishedRound] = []
        self._rows: list[dict[str, float]] = []
        self._timings: list[tuple[float, ...]] = []
        self._by_client: dict[str, Array] = {}
        self._updates_held = 0

    @property
    def is_full(self) -> bool:
        return len(self._rows) >= _MOST_ROUNDS_HELD or self._updates_held >= _MOST_UPDATES_HELD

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
        self._rounds.append(finished)
        self._rows.append(self._blank_row | round_row(self._problem, finished, self._simulation.state) | scores.row)
        self._by_client |= scores.by_client
        self._updates_held += len(finished.plan.jobs)
        return dict(self._rows[-1])

    def time(self, round_number: int, reading: tuple[float, ...]) -> None:
        """A round may be timed again, once the writing that it caused is over."""
        if self._timings and self._timings[-1][0] == round_number:
            self._timings.pop()
        self._timings.append((round_number, self._world.rank, self._launch, *reading))

    def collect_timings(self) -> Array:
        """On all ranks. Rank 0 gets everyone's, by round and then rank."""
        parts, self._timings = self._world.gather(np.array(self._timings)), []
        return np.stack(parts, axis=1).reshape(-1, len(TABLES["timings"])) if parts else np.zeros(0)

    def write(self, timings: Array, status: str, reason: str = "") -> None:
        with self._writer.editing() as tables:
            tables.attributes.update(self._attributes, status=status, reason=reason)
            if self._rows:
                _write(tables, "rounds", {name: np.array([row[name] for row in self._rows]) for name in self._rows[0]})
                tables.write_from("updates", int(self._rows[0]["round"]), update_rows(self._problem, self._rounds))
            if len(timings):
                _write(tables, "timings", dict(zip(TABLES["timings"], timings.T, strict=True)))
            tables.overwrite("clients", self._by_client)
        self._rounds, self._rows, self._by_client, self._updates_held = [], [], {}, 0

    def publish(self, last: bool) -> None:
        self._writer.publish(last)

    def _declare(self, tables: Tables, first_round: Mapping[str, Array]) -> None:
        experiment, clients = self._problem.experiment, len(self._problem.federation.names)
        tables.declare("rounds", self._columns, experiment.rounds + 1, first_round)
        tables.declare(
            "updates", TABLES["updates"], int(experiment.rounds * experiment.cohort.updates_a_round(clients)), {}
        )
        tables.declare("clients", TABLES["clients"], clients, client_rows(self._problem))
        tables.declare("timings", TABLES["timings"], experiment.rounds * self._world.size, {})


def _write(tables: Tables, table: str, rows: Mapping[str, Array]) -> None:
    tables.write_from(table, int(rows["round"][0]), rows)
