"""Runs as a report needs them, grouped into series that differ only in their seed."""

import contextlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.keys import ARITHMETIC_KEYS, PATH_KEYS, differing_keys, flatten, is_reference
from mpifed.ragged import Array
from mpifed.storage.folder import CHECKPOINT
from mpifed.storage.header import Header, header_of
from mpifed.storage.reading import columns_of, in_stretches, read_each, read_with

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
    fingerprints: Mapping[str, str | None]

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
    flat = dict(zip(found, _where_first_found(list(found.values())), strict=True))
    groups: dict[tuple[str, str, int], list[Run]] = {}
    repeats: Counter[tuple[str, str, int]] = Counter()
    for run in found.values():
        same = (run.header.case, json.dumps(flat[run.path], sort_keys=True))
        repeats[seeded := (*same, run.header.config["seed"])] += 1  # a copy of a run is not another seed
        groups.setdefault((*same, repeats[seeded]), []).append(run)
    members = [sorted(runs, key=lambda run: run.header.config["seed"]) for runs in groups.values()]
    names = _names([runs[0] for runs in members], [flat[runs[0].path] for runs in members])
    return [Series(name, runs, flat[runs[0].path]) for name, runs in zip(names, members, strict=True)], faults


def _load(path: Path) -> Run:
    return read_with(path, lambda file: _summed_up(path, file))


def _summed_up(path: Path, file: h5py.File) -> Run:
    header, rounds, clients = (
        header_of(file),
        columns_of(file["rounds"]),
        columns_of(file["clients"], ["weight", *_BY_CLIENT]),
    )
    totals = {name: np.zeros(len(rounds["round"])) for name in ("bytes_up", "bytes_down", "joules")}
    intended, influence = clients.pop("weight"), np.zeros(file["clients/weight"].shape)
    for updates in in_stretches(file["updates"], _UPDATE_COLUMNS):
        np.add.at(influence, updates["client"], updates["coefficient"] * updates["normalizer"])
        for name, total in totals.items():
            np.add.at(total, updates["round"], np.asarray(updates.get(name, np.nan), np.float64))
    has_joules = len(file["updates/round"]) and np.isfinite(totals["joules"]).all()
    rounds["joules"] = totals["joules"].cumsum() + (0 if has_joules else np.nan)
    rounds["bytes_up"] = totals["bytes_up"].cumsum()
    for prefix in ("test", "personal") if header.config["model"]["task"] == "tokens" else ():
        rounds[f"{prefix}_perplexity"] = np.exp(rounds[f"{prefix}_loss"].clip(max=700))
    worst = {name: _worst_tenth(values, name.endswith("loss")) for name, values in clients.items()}
    traffic, effective = rounds["bytes_up"] + totals["bytes_down"].cumsum(), influence / (influence.sum() or np.nan)
    return Run(path, header, rounds, traffic, intended, effective, worst, _fingerprints(path, file))


def _worst_tenth(values: Array, highest_is_worst: bool) -> float:
    ordered = np.sort(values[~np.isnan(values)])[:: -1 if highest_is_worst else 1]
    return float(ordered[: -(-len(ordered) // 10)].mean()) if len(ordered) else np.nan


def _fingerprints(path: Path, file: h5py.File) -> dict[str, str | None]:
    """Format 1 has them only in the checkpoint."""
    stored = file.attrs.get("fingerprints")
    with contextlib.suppress(BadInput):
        stored = stored or read_with(path.with_name(CHECKPOINT), lambda beside: beside.attrs["fingerprints"])
    return dict(json.loads(stored or "{}"))


def _where_first_found(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Each run's settings, in which a file that has only been moved keeps its first place."""
    places: dict[tuple[str, ...], str] = {}
    settings = [_settings(run) for run in runs]
    for run, flat in zip(runs, settings, strict=True):
        for key, value in flat.items():
            if key in PATH_KEYS and (digest := run.fingerprints.get("the data" if key == "data.path" else key)):
                flat[key] = places.setdefault((key, digest), value)
            elif is_reference(key) and (digest := run.fingerprints.get("code")):
                flat[key] = places.setdefault((key, digest, Path(value).name), value)
    return settings


def _settings(run: Run) -> dict[str, Any]:
    """Without the seed, and without what only says how the run was carried out."""
    flat = flatten(run.header.config)
    return {key: value for key, value in flat.items() if key in ARITHMETIC_KEYS or not key.startswith(("run.", "seed"))}


def _names(runs: Sequence[Run], settings: Sequence[Mapping[str, Any]]) -> list[str]:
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
