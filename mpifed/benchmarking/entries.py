"""The runs that methods make on a task, and the checks that keep the contest fair."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mpifed.benchmarking.task import Task
from mpifed.errors import BadInput, abridged
from mpifed.experiment.keys import flatten
from mpifed.experiment.loading import parse_overrides, read_toml
from mpifed.experiment.sweep import SweepRun, runs_of

STANDARD_METHODS = Path(__file__).with_name("methods.toml")
_METHODS_SECTIONS = (
    "algorithm",
    "local",
    "server",
    "cohort",
    "work",
    "capacity",
    "compression",
    "aggregator",
    "privacy",
)
_PRICED_BY_THE_CLOCK = "local.batch_size"
"""A step takes the same time whatever this is, so a larger batch would be free."""
_MACHINES_KEYS = (
    "data.path",
    "data.download",
    "run.device",
    "run.threads",
    "run.engine",
    "run.memory_gib",
    "run.eval_batch_size",
    "run.cuda_aware",
    "run.checkpoint_seconds",
)
"""These say where and how a run is carried out, and not what it is."""


@dataclass(frozen=True)
class Entry:
    """One setting of one method, on one population and with one seed."""

    population: str
    run: SweepRun

    @property
    def tuned_settings(self) -> dict[str, Any]:
        return {key: value for key, value in sorted(self.run.point.items()) if key != "seed"}


def entries_of(task: Task, file: Path, overrides: Sequence[str] = ()) -> list[Entry]:
    """Return the entries of the methods in a file. Each of its cases is a method, and a file without any is one."""
    methods = read_toml(file)
    methods["cases"] = methods.get("cases") or {file.stem: {}}
    command_line = _machines_settings(overrides)
    _refuse_keys_of_the_task(methods, task, file)
    if file != STANDARD_METHODS:
        _refuse_standard_names(methods["cases"], file)
    if isinstance(grid := methods.setdefault("sweep", {}), dict):
        grid["seed"] = task.rules.seeds

    entries = []
    for population, fixed in task.populations.items():
        runs = runs_of(deepcopy(methods), file.absolute().parent, str(file), command_line, fixed)
        _refuse_more_trials(runs, task, file)
        _refuse_runs_without_global_model(runs, file)
        _refuse_noise_planned_by_rounds(runs, file)
        entries += [Entry(population, replace(run, name=f"{population}/{run.name}")) for run in runs]
    return entries


def _machines_settings(overrides: Sequence[str]) -> dict[str, Any]:
    settings = parse_overrides(overrides)
    for key in flatten(settings):
        if key not in _MACHINES_KEYS:
            raise BadInput(
                f"The benchmark takes no {key} from the command line, but only {abridged(_MACHINES_KEYS)}. "
                "A method's settings go in its file."
            )
    return settings


def _refuse_keys_of_the_task(methods: Mapping[str, Any], task: Task, file: Path) -> None:
    fixed = {_PRICED_BY_THE_CLOCK, *(key for settings in task.populations.values() for key in flatten(settings))}
    for key in _keys_set_by(methods):
        if key.partition(".")[0] not in _METHODS_SECTIONS or key in fixed:
            raise BadInput(
                f"{file} sets {key}, which is no choice of a method in the benchmark. Remove it. "
                f"A method may set the keys of {abridged(_METHODS_SECTIONS)}, "
                f"but for {_PRICED_BY_THE_CLOCK} and any that the task has set."
            )


def _keys_set_by(table: Mapping[str, Any]) -> Iterator[str]:
    """Yield the keys that a sweep sets: in its base, in a grid or in a case."""
    for name, value in table.items():
        if name == "cases" and isinstance(value, dict):
            for case in value.values():
                yield from _keys_set_by(case) if isinstance(case, dict) else ()
        elif name == "sweep" and isinstance(value, dict):
            yield from _keys_in_grid(value)
        elif name not in ("cases", "sweep"):  # the sweep's reader refuses those that are no tables
            yield from flatten({name: value})


def _keys_in_grid(grid: Mapping[str, Any]) -> Iterator[str]:
    """A grid's value may be a table, which sets several keys at once."""
    for key, values in flatten(grid).items():
        for value in values if isinstance(values, list) else [values]:
            yield from flatten({key: value})


def _refuse_standard_names(cases: object, file: Path) -> None:
    standard = {name.casefold() for name in read_toml(STANDARD_METHODS)["cases"]}
    for name in cases if isinstance(cases, dict) else ():
        if name.casefold() in standard:
            raise BadInput(f"{file} has a method called {name}, as one of the standard methods is. Rename it.")


def _refuse_runs_without_global_model(runs: Sequence[SweepRun], file: Path) -> None:
    for run in runs:
        if not run.experiment.has_global_model:
            raise BadInput(
                f"{run.case} in {file} has no global model, which is what the benchmark scores. "
                "Compare personal models with `mpifed sweep` and `mpifed report`."
            )


def _refuse_noise_planned_by_rounds(runs: Sequence[SweepRun], file: Path) -> None:
    """Here `rounds` is only a huge bound, and noise for so many would ruin the method."""
    for run in runs:
        privacy = run.experiment.privacy
        if privacy.epsilon is not None or privacy.correlation == "auto":
            raise BadInput(
                f'{run.case} in {file} has privacy.epsilon or privacy.correlation = "auto". Those go by a number of '
                "rounds, and the benchmark gives a time. Set privacy.noise_multiplier, and a number as the correlation."
            )


def _refuse_more_trials(runs: Sequence[SweepRun], task: Task, file: Path) -> None:
    for method, count in Counter(run.case for run in runs).items():
        trials = count // len(task.rules.seeds)
        if trials > task.rules.trials:
            raise BadInput(
                f"{method} in {file} tries {trials} settings, and every method gets {task.rules.trials} at most. "
                "Shorten the lists of its sweep."
            )
