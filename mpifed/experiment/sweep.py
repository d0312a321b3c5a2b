"""Sweep files: named cases, crossed with grids of values."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpifed.errors import BadInput
from mpifed.experiment.keys import flatten
from mpifed.experiment.loading import Draft, parse_overrides, read_toml
from mpifed.experiment.passed import name_of
from mpifed.experiment.schema import Experiment

MAX_RUNS = 10_000
_LONGEST_NAME = 150


@dataclass(frozen=True)
class SweepRun:
    """One point of one case's grid."""

    name: str
    """The run's folder. It depends on this run's case and values alone."""
    case: str
    experiment: Experiment
    notes: list[str]
    point: Mapping[str, Any]
    """Its value of each key of the grid."""


def read_sweep(file: Path, overrides: Iterable[str] = ()) -> list[SweepRun]:
    return runs_of(read_toml(file), file.absolute().parent, str(file), parse_overrides(overrides))


def runs_of(
    base: dict[str, Any], folder: Path, file: str, command_line: dict[str, Any], passed: Mapping[str, Any] | None = None
) -> list[SweepRun]:
    """Return a sweep's runs. Their layers are, from the bottom: `base`, `passed`, case, grid point, `command_line`.

    Paths are relative to `folder`, and messages call the sweep `file`.
    """
    if "sweep" not in base and "cases" not in base:
        raise BadInput(f"{file} has neither [sweep] nor [cases.NAME]. Add one, or use `mpifed run`.")
    fixed = flatten(command_line) | command_line
    if any(key.partition(".")[0] in ("sweep", "cases") for key in fixed):
        raise BadInput(f"The command line can only fix a key, as in seed=5. Change [sweep] and [cases] in {file}.")
    shared_grid = _grid(base.pop("sweep", {}))
    cases = _table("cases", base.pop("cases", {})) or {"": {}}
    grids = {}
    for name, case in cases.items():
        grid = shared_grid | _grid(_table(f"cases.{name}", case).pop("sweep", {}))
        # A key that the command line fixes stays in the folder's name, so the run is the one that the file would make.
        grids[name] = grid | {key: [fixed[key]] for key in grid if key in fixed}
    count = sum(math.prod(map(len, grid.values())) for grid in grids.values())
    if count > MAX_RUNS:
        raise BadInput(f"{file} makes {count:,} runs, and the limit is {MAX_RUNS:,}. Split it up.")

    runs: dict[str, SweepRun] = {}
    for case, grid in grids.items():
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            name = _folder_name(case, point)
            if name in runs:
                raise BadInput(f"{file} holds the run {name} twice. Remove the repeated value.")
            draft = Draft()
            for layer in (base, passed or {}, cases[case], point):
                draft.apply(layer, folder)
            draft.apply(command_line, Path.cwd())
            try:
                runs[name] = SweepRun(name, case, draft.finish(), draft.notes, point)
            except BadInput as error:
                raise BadInput(f"Run {name}: {error}") from None
    return list(runs.values())


def is_sweep(file: Path | None) -> bool:
    return file is not None and bool(read_toml(file).keys() & {"sweep", "cases"})


def run_at(index: int, runs: Sequence[SweepRun]) -> SweepRun:
    if index >= len(runs):
        raise BadInput(f"--index is {index}, but the sweep has {len(runs)} runs. Use 0 to {len(runs) - 1}.")
    return runs[index]


def _table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadInput(f"{name} should be a table. Write it as [{name}].")
    return value


def _grid(table: Any) -> dict[str, list[Any]]:
    grid = flatten(_table("sweep", table))
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise BadInput(f"sweep.{key} is {values!r}. Give a list of the values to try.")
    return grid


def _worded(value: Any) -> str:
    return name_of(value) if callable(value) else str(value)


def _folder_name(case: str, point: Mapping[str, Any]) -> str:
    words = [case] if case else []
    for key, value in sorted(point.items()):
        words.append(f"{key}={value if isinstance(value, str) else json.dumps(value, default=_worded)}")
    exact = ",".join(words) or "run"
    safe = re.sub(r"[^A-Za-z0-9_.,=+-]+", "_", exact).lstrip(".-")[:_LONGEST_NAME]
    # The digest keeps names apart that differ only in what had to be replaced.
    return safe if safe == exact else f"{safe}-{hashlib.sha256(exact.encode()).hexdigest()[:8]}"
