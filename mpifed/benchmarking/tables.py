"""The standings as a table: in full, or one measure with the populations side by side."""

import json
from collections.abc import Sequence

import pandas as pd

from mpifed.benchmarking.measures import Measure, measures_of
from mpifed.benchmarking.standings import Standing
from mpifed.benchmarking.task import Task

_AT_AN_EDGE = "†"


class FullTable:
    """Has a row for each population and method, the most accurate of a population first."""

    name_columns = 2

    def __init__(self, task: Task, standings: Sequence[Standing]) -> None:
        self._task = task
        self._measures = list(measures_of(task.rules).values())
        populations = list(task.populations)
        self._standings = sorted(standings, key=lambda one: (populations.index(one.population), -_accuracy(one)))

    def header(self) -> list[str]:
        return ["population", "method", *(measure.heading for measure in self._measures), "best setting"]

    def cells(self) -> list[list[str]]:
        return [
            [one.population, one.method, *(measure.cell(one) for measure in self._measures), _worded_settings(one)]
            for one in self._standings
        ]

    def notes(self) -> list[str]:
        edge = f"{_AT_AN_EDGE} marks a value at the end of a list of three or more, so one beyond it may do better."
        has_edge = any(one.is_at_an_edge(key) for one in self._standings for key in one.settings)
        return _notes(self._task, self._standings) + [edge] * has_edge

    def frame(self) -> pd.DataFrame:
        rows = []
        for one in self._standings:
            row: dict[str, object] = {"population": one.population, "method": one.method}
            for measure in self._measures:
                row |= _mean_and_deviation(measure.heading, one, measure)
            row["seeds at target"] = one.runs["time"].count()
            row["best setting"] = json.dumps(one.settings)
            rows.append(row)
        return pd.DataFrame(rows)


class MeasureTable:
    """Has a row for each method and a column for each population, which fits a paper's page."""

    name_columns = 1

    def __init__(self, task: Task, standings: Sequence[Standing], measure: str) -> None:
        self._task = task
        self._standings = standings
        self._measure = measures_of(task.rules)[measure]
        self._by_method: dict[str, list[Standing]] = {}
        for one in standings:
            self._by_method.setdefault(one.method, []).append(one)

    def header(self) -> list[str]:
        return [self._measure.heading, *self._task.populations]

    def cells(self) -> list[list[str]]:
        return [[method, *map(self._measure.cell, standings)] for method, standings in self._by_method.items()]

    def notes(self) -> list[str]:
        return _notes(self._task, self._standings)

    def frame(self) -> pd.DataFrame:
        rows = []
        for method, standings in self._by_method.items():
            row: dict[str, object] = {"method": method, "measure": self._measure.heading}
            for one in standings:
                row |= _mean_and_deviation(one.population, one, self._measure)
            rows.append(row)
        return pd.DataFrame(rows)


def _accuracy(standing: Standing) -> float:
    return sum(standing.values("accuracy"))


def _worded_settings(standing: Standing) -> str:
    return ", ".join(
        f"{key}={json.dumps(value, ensure_ascii=False)}{_AT_AN_EDGE * standing.is_at_an_edge(key)}"
        for key, value in standing.settings.items()
    )


def _mean_and_deviation(heading: str, standing: Standing, measure: Measure) -> dict[str, float]:
    values = pd.Series(standing.values(measure.name), dtype=float)
    return {heading: values.mean(), f"{heading} sd": values.std()}


def _notes(task: Task, standings: Sequence[Standing]) -> list[str]:
    rules = task.rules
    notes = [
        f"The task is {task.name}. Values are the mean ± standard deviation over {len(rules.seeds)} seeds.",
        f"Each method has the best of up to {rules.trials} settings, by its validation accuracy when the time is up.",
        "Accuracies are on test samples. Time is simulated, and bytes go both ways.",
    ]
    trials = {one.method: len(one.tried) for one in standings if len(one.tried) < rules.trials}
    notes += [f"{method} has tried only {count}." for method, count in trials.items()]
    new_methods = dict.fromkeys(one.method for one in standings if not one.is_stored)
    if new_methods and any(one.is_stored for one in standings):
        notes.append(f"Run here: {', '.join(new_methods)}. The other rows come with mpifed.")
    return notes
