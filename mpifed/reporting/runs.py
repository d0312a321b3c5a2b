"""Runs as a report needs them, grouped into series that differ only in their seed."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpifed.experiment.keys import differing_keys
from mpifed.experiment.scores import cross_entropy_column, has_imagined_epsilon, perplexity
from mpifed.ragged import Array
from mpifed.storage.header import Header, header_of
from mpifed.storage.reading import columns_in_chunks, columns_of, read_each, read_from_trace
from mpifed.storage.variants import Origin, comparable_settings, variants

_UPDATE_COLUMNS = ("round", "client", "normalizer", "coefficient", "bytes_up", "bytes_down", "joules")
_BY_CLIENT = ("test_accuracy", "personal_accuracy", "test_loss", "personal_loss")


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
    worst_tenth: Mapping[str, float]
    """By the column of /clients: its mean over the tenth of the clients that do worst."""
    origin: Origin

    @property
    def weight_gap(self) -> float:
        return float(np.abs(self.intended - self.effective).sum() / 2)

    def has(self, column: str) -> bool:
        return column in self.rounds and bool(np.isfinite(self.rounds[column]).any())


@dataclass(frozen=True)
class Series:
    name: str
    runs: Sequence[Run]
    settings: Mapping[str, Any]

    @property
    def family(self) -> str:
        """Series of one family are settings of one method."""
        header = self.runs[0].header
        return header.case or str(header.config["algorithm"]["kind"])


def load_series(places: Sequence[Path]) -> tuple[list[Series], list[str]]:
    """And what was wrong with the places that could not be read."""
    found, faults = read_each(places, _load)
    origins = [run.origin for run in found.values()]
    settings = comparable_settings(origins)
    flat = dict(zip(found, settings, strict=True))
    variant = dict(zip(found, variants(origins, settings), strict=True))
    groups: dict[tuple[str, int], list[Run]] = {}
    repeats: Counter[tuple[str, int]] = Counter()
    for run in found.values():
        same = json.dumps([run.header.case, flat[run.path], variant[run.path]], sort_keys=True)
        seeded = (same, run.header.config["seed"])
        repeats[seeded] += 1  # a copy of a run is not another seed
        groups.setdefault((same, repeats[seeded]), []).append(run)
    members = [sorted(runs, key=lambda run: run.header.config["seed"]) for runs in groups.values()]
    firsts = [runs[0] for runs in members]
    names = _names(firsts, [flat[run.path] for run in firsts], [variant[run.path] for run in firsts])
    return [Series(name, runs, flat[runs[0].path]) for name, runs in zip(names, members, strict=True)], faults


def _load(path: Path) -> Run:
    return read_from_trace(path, lambda file: _summed_up(path, file))


def _summed_up(path: Path, file: h5py.File) -> Run:
    header, rounds, clients = (
        header_of(file),
        columns_of(file["rounds"]),
        columns_of(file["clients"], ["weight", *_BY_CLIENT]),
    )
    totals = {name: np.zeros(len(rounds["round"])) for name in ("bytes_up", "bytes_down", "joules")}
    intended, influence = clients.pop("weight"), np.zeros(file["clients/weight"].shape)
    for updates in columns_in_chunks(file["updates"], _UPDATE_COLUMNS):
        np.add.at(influence, updates["client"], updates["coefficient"] * updates["normalizer"])
        for name, total in totals.items():
            np.add.at(total, updates["round"], np.asarray(updates.get(name, np.nan), np.float64))
    has_joules = len(file["updates/round"]) and np.isfinite(totals["joules"]).all()
    rounds["joules"] = totals["joules"].cumsum() + (0 if has_joules else np.nan)
    rounds["bytes_up"] = totals["bytes_up"].cumsum()
    for samples in ("test", "validation", "personal", "personal_validation"):
        column = cross_entropy_column(header.config["model"], samples)
        if column in rounds:
            rounds[f"{samples}_perplexity"] = perplexity(rounds[column])
    if "epsilon" in rounds and has_imagined_epsilon(header.config):
        rounds["imagined_epsilon"] = rounds.pop("epsilon")
    worst = {name: _worst_tenth(values, name.endswith("loss")) for name, values in clients.items()}
    traffic, effective = rounds["bytes_up"] + totals["bytes_down"].cumsum(), influence / (influence.sum() or np.nan)
    return Run(path, header, rounds, traffic, intended, effective, worst, Origin.of(header, file))


def _worst_tenth(values: Array, highest_is_worst: bool) -> float:
    ordered = np.sort(values[~np.isnan(values)])[:: -1 if highest_is_worst else 1]
    return float(ordered[: -(-len(ordered) // 10)].mean()) if len(ordered) else np.nan


def _names(runs: Sequence[Run], settings: Sequence[Mapping[str, Any]], variant_words: Sequence[str]) -> list[str]:
    cases, words = [run.header.case for run in runs], {}
    for case in set(cases):
        words[case] = _telling_keys([flat for flat, its in zip(settings, cases, strict=True) if its == case])
    names = []
    for case, flat, variant in zip(cases, settings, variant_words, strict=True):
        told = [_worded(word, flat[key]) for key, word in words[case].items() if flat.get(key) not in (None, {})]
        name = ", ".join([case] * bool(case) + told) or flat["algorithm.kind"]
        names.append(f"{name}, {variant}" if variant else name)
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
