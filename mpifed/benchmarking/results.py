"""One row for each run: all that the standings need of it, and all that is stored."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mpifed.benchmarking.entries import Entry
from mpifed.benchmarking.task import Task
from mpifed.errors import BadInput
from mpifed.evaluation.regular_rounds import is_regular, span_in
from mpifed.reporting.csv_export import without_formulas
from mpifed.reporting.line import CRITERIA, CostToTarget, Line
from mpifed.reporting.runs import RunSummary, summarize_run
from mpifed.reporting.series import Series
from mpifed.reporting.target import Target
from mpifed.storage.folder import TRACE

RESULTS = "results.csv"
_GLOBAL_ACCURACY = CRITERIA[0]
_NOT_REACHED = CostToTarget(math.nan, math.nan, math.nan, math.nan)
_DIGEST_DIGITS = 8


def results_of(task: Task, entries: Sequence[Entry], out: Path) -> pd.DataFrame:
    """Return the rows of runs that are over. One that diverged before the time was up has no accuracies."""
    return pd.DataFrame([_row(task, entry, out) for entry in entries])


def save_results(results: pd.DataFrame, file: Path) -> None:
    rows = without_formulas(results.drop(columns="is_stored"))
    rows.to_csv(file, index=False, lineterminator="\n", float_format="%.6g")


def stored_results(task: Task) -> pd.DataFrame:
    """Return the rows of the standard methods that come with mpifed."""
    if task.stored_results is None:
        raise BadInput(f"No results are stored for the task {task.name}. Add --standard to run the standard methods.")
    return pd.read_csv(task.stored_results, dtype={"data": str}).assign(is_stored=True)


def beside_stored(task: Task, results: pd.DataFrame) -> pd.DataFrame:
    """Return the task's stored rows, if it has any, and then these."""
    if task.stored_results is None:
        return results
    stored = stored_results(task)
    if set(results["data"]) != set(stored["data"]):
        raise BadInput(
            f"These runs had other data than the stored results of {task.name}, so the two do not compare. Point "
            "data.path to the official files and add --overwrite, or add --standard to run all methods on this data."
        )
    return pd.concat([stored, results], ignore_index=True)


def _row(task: Task, entry: Entry, out: Path) -> dict[str, Any]:
    run = summarize_run(out / entry.run.name / TRACE, at=task.rules.seconds)
    _refuse_what_cannot_be_ranked(run, entry)
    _refuse_other_evaluations(run, entry)
    line = Line.of(Series(entry.run.case, [run], {}, problem=entry.population), _GLOBAL_ACCURACY)
    if line.has_untrained_score:
        raise BadInput(
            f"When the time was up, run {entry.run.name} had not been evaluated since it began to train. "
            "Give the method shorter rounds, or the task more evaluations."
        )
    (validation_accuracy,) = line.finals("validation_accuracy") or [math.nan]
    (test_accuracy,) = line.finals("test_accuracy") or [math.nan]
    (cost,) = line.costs_to_target(Target("accuracy", task.rules.target)) or [_NOT_REACHED]
    return {
        "population": entry.population,
        "method": entry.run.case,
        "settings": json.dumps(entry.tuned_settings, default=str),
        "seed": entry.run.experiment.seed,
        "validation_accuracy": validation_accuracy,
        "accuracy": test_accuracy,
        "time": cost.seconds,
        "bytes": cost.traffic,
        "energy": cost.joules,
        "data": str(run.origin.fingerprints["the data"])[:_DIGEST_DIGITS],
        "is_stored": False,
    }


def _refuse_what_cannot_be_ranked(run: RunSummary, entry: Entry) -> None:
    if not (run.has("test_accuracy") and run.has("validation_accuracy")):
        raise BadInput(
            f"Run {entry.run.name} lacks a global model's accuracy on test and validation samples, by which the "
            "benchmark goes. It needs a method with a global model, and a task with classes and both kinds of samples."
        )
    if run.ends_too_early and run.header.status != "diverged":
        raise BadInput(
            f"Run {entry.run.name} ended after {run.rounds['sim_time'][-1]:g} simulated seconds, before its time was "
            "up. Give the method longer rounds, or remove what ends it."
        )


def _refuse_other_evaluations(run: RunSummary, entry: Entry) -> None:
    """A sweep takes a run for done although its time or its evaluations have changed since."""
    times = run.rounds["sim_time"]
    is_due = np.array([is_regular(entry.run.experiment.run, span_in(times, number)) for number in range(len(times))])
    is_evaluated = ~np.isnan(run.rounds["test_accuracy"])
    is_due[-1] |= is_evaluated[-1]  # a run's last round is always evaluated
    if (is_due != is_evaluated).any():
        raise BadInput(
            f"Run {entry.run.name} was evaluated at other times than the task asks for. "
            "If [benchmark] has changed, add --overwrite or choose another --out."
        )
