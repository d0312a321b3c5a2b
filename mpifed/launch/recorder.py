"""Collecting rows in memory, and writing them to the trace in batches. Only rank 0 touches the file."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.rounds.evaluation import Scores
from mpifed.rounds.problem import Problem
from mpifed.rounds.rows import FinishedRound, blank_row, client_rows, round_row, update_rows
from mpifed.storage.columns import EVALUATED, TABLES, round_columns
from mpifed.storage.folder import RunFolder
from mpifed.storage.trace_writer import Tables, TraceWriter

_MOST_ROUNDS_HELD, _MOST_UPDATES_HELD = 1024, 2**17


class Recorder:
    def __init__(self, problem: Problem, world: World, folder: RunFolder, launches: list[Any], case: str) -> None:
        self._problem, self._world, self._launch = problem, world, len(launches) - 1
        self._writer, self._blank_row = TraceWriter(folder), blank_row(problem)
        self._attributes = {"config": problem.experiment.as_json(), "launches": json.dumps(launches), "case": case}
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
        experiment, clients = self._problem.experiment, len(self._problem.federation.names)
        cohort = getattr(experiment.cohort, "size", None) or getattr(experiment.cohort, "buffer", clients)
        first = {name: np.array([value]) for name, value in (self._blank_row | scores.row).items()}
        with self._writer.editing() as tables:
            tables.create("rounds", round_columns(experiment.model.metrics), experiment.rounds + 1, first)
            tables.create("updates", TABLES["updates"], experiment.rounds * cohort, {})
            tables.create("clients", TABLES["clients"], clients, client_rows(self._problem) | scores.by_client)
            tables.create("timings", TABLES["timings"], experiment.rounds * self._world.size, {})

    def resume(self, after_round: int, scores: Scores | None) -> None:
        """The published trace up to that round. `scores` replace the evaluation in its last row."""
        self._writer.continue_published()
        with self._writer.editing() as tables:
            for table in ("rounds", "updates", "timings"):
                tables.write_from(table, after_round + 1, {})
            if scores:
                evaluated = [*EVALUATED, *(f"metric_{name}" for name in self._problem.model.metrics)]
                tables.overwrite("rounds", dict.fromkeys(evaluated, math.nan) | scores.row, after_round)
                tables.overwrite("clients", scores.by_client)

    def add(self, finished: FinishedRound) -> dict[str, float]:
        """On rank 0. Returns the round's row."""
        self._rounds.append(finished)
        self._rows.append(self._blank_row | round_row(self._problem, finished))
        self._by_client |= finished.scores.by_client
        finished.scores.by_client.clear()  # only the latest are kept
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
                _write(tables, "updates", update_rows(self._problem, self._rounds))
            if len(timings):
                _write(tables, "timings", dict(zip(TABLES["timings"], timings.T, strict=True)))
            tables.overwrite("clients", self._by_client)
        self._rounds, self._rows, self._by_client, self._updates_held = [], [], {}, 0

    def publish(self, last: bool) -> None:
        self._writer.publish(last)


def _write(tables: Tables, table: str, rows: Mapping[str, Array]) -> None:
    tables.write_from(table, int(rows["round"][0]), rows)
