"""Each method's best setting on each population. It is chosen on validation samples, never on the test set."""

import json
from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True, eq=False)
class Standing:
    """How one method did on one population."""

    population: str
    method: str
    runs: pd.DataFrame
    """The results of its best setting, a row for each seed. It is empty if every setting diverged with some seed."""
    tried: list[dict[str, Any]]
    is_stored: bool

    @property
    def settings(self) -> dict[str, Any]:
        return {} if self.runs.empty else dict(json.loads(self.runs["settings"].iloc[0]))

    def values(self, measure: str) -> list[float]:
        """Return each seed's value, or nothing if one lacks it. The mean of the others would flatter the method."""
        values = self.runs[measure]
        return [] if values.isna().any() else values.tolist()

    def is_at_an_edge(self, key: str) -> bool:
        """Return whether the best value is the least or the greatest of three numbers or more."""
        numbers = {settings[key] for settings in self.tried if type(settings[key]) in (int, float)}
        return len(numbers) >= 3 and self.settings[key] in (min(numbers), max(numbers))


def standings_of(results: pd.DataFrame) -> list[Standing]:
    """Return a standing for each population and method. Both keep the order in which they first occur."""
    return [
        _standing(str(population), str(method), runs)
        for population, on_population in results.groupby("population", sort=False)
        for method, runs in on_population.groupby("method", sort=False)
    ]


def _standing(population: str, method: str, runs: pd.DataFrame) -> Standing:
    by_setting = runs.groupby("settings", sort=False)["validation_accuracy"]
    merits = by_setting.agg(lambda accuracies: accuracies.mean(skipna=False))
    best = merits.idxmax() if merits.notna().any() else None
    tried = [json.loads(settings) for settings in merits.index]
    return Standing(population, method, runs[runs["settings"] == best], tried, bool(runs["is_stored"].all()))
