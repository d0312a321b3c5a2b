"""What a report needs of one run, summed up from its trace."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpifed.algorithms.influence import Influence, make_influence
from mpifed.experiment.algorithm import stored_run_has
from mpifed.experiment.scores import cross_entropy_column, has_imagined_epsilon, perplexity
from mpifed.experiment.sections import checked_section
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.schedule.jobs import SAME_INSTANT
from mpifed.storage.header import Header, header_of
from mpifed.storage.reading import columns_in_chunks, columns_of, read_columns, read_from_trace
from mpifed.storage.variants import Origin

_COSTS = ("bytes_up", "bytes_down", "joules")
_SCORES_BY_CLIENT = ("test_accuracy", "personal_accuracy", "test_loss", "personal_loss")


@dataclass(frozen=True)
class RunSummary:
    """A run without its table of updates, which may not fit in memory."""

    path: Path
    header: Header
    rounds: Mapping[str, Array]
    """The columns of /rounds, and also the perplexities, and the `joules` and `bytes_up` spent so far."""
    traffic: Array
    """The bytes sent both ways up to each round."""
    intended_weights: Array
    """Each client's share P of the objective."""
    effective_weights: Array
    """Each client's share of the sum of c A, coefficient times normalizer, over all rounds."""
    worst_tenth: Mapping[str, float]
    """For each score of /clients, its mean over the tenth of the clients that do worst."""
    origin: Origin
    ends_too_early: bool = False
    """Whether its trace ends before the simulated time that the report is of."""

    @property
    def seed(self) -> int:
        return int(self.header.config["seed"])

    @property
    def weight_gap(self) -> float:
        """The total variation distance between the intended and the effective weights."""
        return float(np.abs(self.intended_weights - self.effective_weights).sum() / 2)

    def has(self, column: str) -> bool:
        """Return whether some round has a value in that column."""
        return column in self.rounds and bool(np.isfinite(self.rounds[column]).any())

    def read_clients(self, *columns: str, rows: slice = slice(None)) -> dict[str, Array]:
        """Read those columns of /clients from the trace."""
        _, tables = read_columns(self.path, {"clients": columns}, rows)
        return tables["clients"]


def summarize_run(path: Path, at: float | None = None) -> RunSummary:
    """Read the trace at that path: all of it, or the rounds that have ended `at` a simulated time."""
    return read_from_trace(path, lambda file: _summarize(path, file) if at is None else _summarize_at(path, file, at))


def _summarize_at(path: Path, file: h5py.File, seconds: float) -> RunSummary:
    times = file["rounds/sim_time"][()]
    ended = int(np.searchsorted(times, seconds * (1 + SAME_INSTANT), side="right"))
    # The scores of /clients are those of the last evaluation, which may have come later.
    run = replace(_summarize(path, file, ended), worst_tenth={})
    if times[-1] * (1 + SAME_INSTANT) < seconds:
        return replace(run, ends_too_early=True)
    # Whatever became of it later, it has done all that this report asks of it.
    return replace(run, header=replace(run.header, status="finished"))


def _summarize(path: Path, file: h5py.File, first_rounds: int | None = None) -> RunSummary:
    header = header_of(file)
    rounds = {name: values[:first_rounds] for name, values in columns_of(file["rounds"]).items()}
    clients = columns_of(file["clients"], ["weight", *_SCORES_BY_CLIENT])
    intended_weights = clients.pop("weight")
    traits = header.launches[-1].get("algorithm_traits", ())
    no_influence = make_influence(intended_weights, stored_run_has(Trait.COUNTS_LAST_UPDATES, header.config, traits))
    costs, influence = _sum_updates(file["updates"], len(rounds["round"]), no_influence)
    if _has_several_models(header):  # clients of different models do not compete for weight
        influence = np.full(len(influence), np.nan)

    has_energy = len(file["updates/round"]) > 0 and np.isfinite(costs["joules"]).all()
    joules = costs["joules"].cumsum() + _in_flight(rounds, "joules")
    rounds["joules"] = joules if has_energy else np.full(len(joules), np.nan)
    rounds["bytes_up"] = costs["bytes_up"].cumsum()
    rounds |= _perplexities(rounds, header.config["model"])
    if "epsilon" in rounds and has_imagined_epsilon(header.config):
        rounds["imagined_epsilon"] = rounds.pop("epsilon")

    return RunSummary(
        path=path,
        header=header,
        rounds=rounds,
        traffic=rounds["bytes_up"] + costs["bytes_down"].cumsum() + _in_flight(rounds, "bytes"),
        intended_weights=intended_weights,
        effective_weights=influence / (influence.sum() or np.nan),
        worst_tenth={column: _worst_tenth(column, scores) for column, scores in clients.items()},
        origin=Origin.of(header, file),
    )


def _in_flight(rounds: Mapping[str, Array], cost: str) -> Array:
    """Return what unfinished jobs had spent by each round. Only asynchronous rounds since 2.0.0 record it."""
    return np.asarray(np.nan_to_num(rounds.get(f"{cost}_in_flight", 0)))


def _has_several_models(header: Header) -> bool:
    return Trait.SEVERAL_MODELS in checked_section("topology", header.config["topology"]).causes("topology")


def _sum_updates(table: h5py.Group, rounds: int, influence: Influence) -> tuple[dict[str, Array], Array]:
    """Return each cost by round and each client's influence, over the first `rounds`. A cost not traced is NaN."""
    costs = {name: np.zeros(rounds) for name in _COSTS}
    for chunk in columns_in_chunks(table, ("round", "client", "weight", "normalizer", "coefficient", *_COSTS)):
        is_counted = chunk["round"] < rounds
        updates = {name: values[is_counted] for name, values in chunk.items()}
        influences = updates["coefficient"] * updates["normalizer"]
        influence.add(updates["round"], updates["client"], updates["weight"], influences)
        for name, by_round in costs.items():
            np.add.at(by_round, updates["round"], np.asarray(updates.get(name, np.nan), np.float64))
    return costs, influence.by_client()


def _perplexities(rounds: Mapping[str, Array], model_settings: Mapping[str, Any]) -> dict[str, Array]:
    columns = {}
    for samples in ("test", "validation", "personal", "personal_validation"):
        cross_entropy = cross_entropy_column(model_settings, samples)
        if cross_entropy is not None and cross_entropy in rounds:
            columns[f"{samples}_perplexity"] = perplexity(rounds[cross_entropy])
    return columns


def _worst_tenth(column: str, scores: Array) -> float:
    worst_first = np.sort(scores[~np.isnan(scores)])
    if not len(worst_first):
        return math.nan
    if column.endswith("loss"):
        worst_first = worst_first[::-1]
    return float(worst_first[: math.ceil(len(worst_first) / 10)].mean())
