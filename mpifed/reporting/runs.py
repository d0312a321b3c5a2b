"""Runs as a report needs them, grouped into series that differ only in their seed."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.experiment.keys import differing_keys, flatten
from mpifed.ragged import Array
from mpifed.storage.header import Header
from mpifed.storage.reading import read_columns, read_each

_UPDATE_COLUMNS = ("round", "client", "normalizer", "coefficient", "bytes_up", "bytes_down", "joules")


@dataclass(frozen=True)
class Run:
    path: Path
    header: Header
    rounds: Mapping[str, Array]
    traffic: Array
    """Bytes sent both ways up to each round."""
    intended: Array
    effective: Array
    """Each client's share of sum c A over all rounds."""

    @property
    def weight_gap(self) -> float:
        return float(np.abs(self.intended - self.effective).sum() / 2)

    def has(self, column: str) -> bool:
        return column in self.rounds and bool(np.isfinite(self.rounds[column]).any())


@dataclass(frozen=True)
class Series:
    name: str
    runs: Sequence[Run]

    @property
    def family(self) -> str:
        """Series of one family are settings of one method."""
        header = self.runs[0].header
        return header.case or str(header.config["algorithm"]["kind"])


def load_series(places: Sequence[Path]) -> tuple[list[Series], list[str]]:
    """And what was wrong with the places that could not be read."""
    found, faults = read_each(places, _load)
    groups: dict[tuple[str, str, int], list[Run]] = {}
    repeats: Counter[tuple[str, str, int]] = Counter()
    for run in found.values():
        same = (run.header.case, json.dumps(_settings(run), sort_keys=True))
        repeats[seeded := (*same, run.header.config["seed"])] += 1  # a copy of a run is not another seed
        groups.setdefault((*same, repeats[seeded]), []).append(run)
    members = [sorted(runs, key=lambda run: run.header.config["seed"]) for runs in groups.values()]
    return [Series(*pair) for pair in zip(_names([runs[0] for runs in members]), members, strict=True)], faults


def _load(path: Path) -> Run:
    header, tables = read_columns(path, {"rounds": None, "updates": _UPDATE_COLUMNS, "clients": ["weight"]})
    rounds, updates, intended = tables["rounds"], tables["updates"], tables["clients"]["weight"]
    traffic = np.bincount(updates["round"], updates["bytes_up"] + updates["bytes_down"], len(rounds["round"]))
    influence = np.bincount(updates["client"], updates["coefficient"] * updates["normalizer"], len(intended))
    joules = (
        np.bincount(updates["round"], updates["joules"], len(traffic)) if len(updates.get("joules", ())) else [np.nan]
    )
    rounds["joules"] = np.cumsum(joules) if np.isfinite(joules).all() else np.full(len(traffic), np.nan)
    for prefix in ("test", "personal") if header.config["model"]["task"] == "tokens" else ():
        rounds[f"{prefix}_perplexity"] = np.exp(rounds[f"{prefix}_loss"].clip(max=700))
    rounds["bytes_up"] = np.bincount(updates["round"], updates["bytes_up"], len(traffic)).cumsum()
    return Run(path, header, rounds, traffic.cumsum(), intended, influence / (influence.sum() or np.nan))


def _settings(run: Run) -> dict[str, Any]:
    """Without the seed, and without what only says how the run was carried out."""
    flat = flatten(run.header.config)
    return {key: value for key, value in flat.items() if key == "run.dtype" or not key.startswith(("run.", "seed"))}


def _names(runs: Sequence[Run]) -> list[str]:
    settings = [_settings(run) for run in runs]
    cases, words = [run.header.case for run in runs], {}
    for case in set(cases):
        words[case] = _telling_keys([flat for flat, its in zip(settings, cases, strict=True) if its == case])
    names = []
    for case, flat in zip(cases, settings, strict=True):
        told = [_worded(word, flat[key]) for key, word in words[case].items() if flat.get(key) not in (None, {})]
        names.append(", ".join([case] * bool(case) + told) or flat["algorithm.kind"])
    counts = Counter(names)
    return [
        name if counts[name] == 1 else f"{name} ({'/'.join(run.path.absolute().parts[-3:-1])})"
        for name, run in zip(names, runs, strict=True)
    ]


def _telling_keys(settings: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """The keys that tell the settings apart, each with its shortest clear name."""
    keys = differing_keys(settings)

    def follows_from_kind(key: str) -> bool:
        holders = [{key: flat[key]} for flat in settings if key in flat]
        return f"{key.partition('.')[0]}.kind" in set(keys) - {key} and not differing_keys(holders)

    telling = [key for key in keys if not follows_from_kind(key)]
    short = {key: key.removesuffix(".kind").rpartition(".")[2] for key in telling}
    counts = Counter(short.values())
    return {key: word if counts[word] == 1 and key != "server.lr" else key for key, word in short.items()}


def _worded(word: str, value: Any) -> str:
    if word == "algorithm":
        return str(value)
    text = f"{value:.12g}" if isinstance(value, float) else str(value)
    return f"{word}={text if len(text) <= 40 else '…' + text[-39:]}"
