"""Grouping runs into series that differ only in their seed, and naming each by what sets it apart."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mpifed.experiment.keys import differing_keys
from mpifed.reporting.problems import problems_of
from mpifed.reporting.runs import RunSummary, summarize_run
from mpifed.storage.reading import read_each
from mpifed.storage.variants import comparable_settings, variants

_LONGEST_VALUE = 40

FlatSettings = Mapping[str, Any]
"""Settings by their dotted keys, such as `local.lr`."""


@dataclass(frozen=True, eq=False)
class Series:
    """The runs of one experiment, sorted by seed."""

    name: str
    runs: Sequence[RunSummary]
    settings: FlatSettings
    problem: str
    """It is the same for series that had the same data, clients, clock, attack and privacy budget."""

    @property
    def family(self) -> str:
        """The sweep's case, or else the algorithm."""
        return self.runs[0].header.case or self.algorithm

    @property
    def algorithm(self) -> str:
        return str(self.settings.get("algorithm.factory") or self.settings["algorithm.kind"])


class _DescribedRun(NamedTuple):
    summary: RunSummary
    settings: FlatSettings
    variant: str
    """Words that set it apart from runs with the same settings but other data or code."""

    @property
    def case(self) -> str:
        return self.summary.header.case

    @property
    def seed(self) -> int:
        return self.summary.seed


def load_series(places: Sequence[Path], at: float | None = None) -> tuple[list[Series], list[str]]:
    """Return the series of all runs under those places, and a message for each place that could not be read.

    With `at`, the runs have only the rounds that have ended by that simulated time.
    """
    summaries, faults = read_each(places, lambda path: summarize_run(path, at))
    origins = [summary.origin for summary in summaries.values()]
    settings = comparable_settings(origins)
    runs = list(map(_DescribedRun, summaries.values(), settings, variants(origins, settings)))

    groups = _group_seeds(runs)
    firsts = [group[0] for group in groups]
    problems = problems_of([run.settings for run in firsts], [run.summary.origin for run in firsts])
    series = [
        Series(name, [run.summary for run in group], group[0].settings, problem)
        for name, group, problem in zip(_names(firsts), groups, problems, strict=True)
    ]
    return series, faults


def _group_seeds(runs: Sequence[_DescribedRun]) -> list[list[_DescribedRun]]:
    """Group the runs that differ only in their seed. A copy of a run is not another seed, so it starts a group."""
    groups: dict[tuple[str, int], list[_DescribedRun]] = defaultdict(list)
    copies: Counter[tuple[str, int]] = Counter()
    for run in runs:
        experiment = json.dumps([run.case, run.settings, run.variant], sort_keys=True)
        copies[experiment, run.seed] += 1
        groups[experiment, copies[experiment, run.seed]].append(run)
    return [sorted(group, key=lambda run: run.seed) for group in groups.values()]


def _names(runs: Sequence[_DescribedRun]) -> list[str]:
    """Name each run by its case and by the settings that differ within that case, or else by its folder."""
    cases = {run.case for run in runs}
    keys_by_case = {case: _telling_keys([run.settings for run in runs if run.case == case]) for case in cases}
    names = [_name(run, keys_by_case[run.case]) for run in runs]
    counts = Counter(names)
    return [
        name if counts[name] == 1 else f"{name} ({_last_folders(run.summary.path)})"
        for name, run in zip(names, runs, strict=True)
    ]


def _name(run: _DescribedRun, short_keys: Mapping[str, str]) -> str:
    words = [run.case] if run.case else []
    for key, short_key in short_keys.items():
        if run.settings.get(key) not in (None, {}):
            words.append(_worded(short_key, run.settings[key]))
    if not words:
        words.append(run.settings["algorithm.kind"])
    if run.variant:
        words.append(run.variant)
    return ", ".join(words)


def _last_folders(trace: Path) -> str:
    return "/".join(trace.absolute().parts[-3:-1])


def _telling_keys(settings: Sequence[FlatSettings]) -> dict[str, str]:
    """Return the keys that tell the settings apart, each with its shortest clear name."""
    differing = differing_keys(settings)

    def follows_from_kind(key: str) -> bool:
        """A key that only some kinds have, with one value, says no more than the kind does."""
        kind_key = key.partition(".")[0] + ".kind"
        holders = [{key: one[key]} for one in settings if key in one]
        return kind_key != key and kind_key in differing and not differing_keys(holders)

    short_keys = {key: _last_word(key) for key in differing if not follows_from_kind(key)}
    counts = Counter(short_keys.values())
    # A plain "lr" is read as the clients' rate, and a plain "seed" as the run's.
    misleading = {"server.lr", *(key for key, word in short_keys.items() if word == "seed")}
    return {key: word if counts[word] == 1 and key not in misleading else key for key, word in short_keys.items()}


def _last_word(key: str) -> str:
    return key.removesuffix(".kind").rpartition(".")[2]


def _worded(short_key: str, value: Any) -> str:
    if short_key == "algorithm":
        return str(value)
    text = f"{value:.12g}" if isinstance(value, float) else str(value)
    if len(text) > _LONGEST_VALUE:
        text = "…" + text[1 - _LONGEST_VALUE :]
    return f"{short_key}={text}"
