"""What all methods share: the data, the model, the populations of devices, and the rules of the contest."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from mpifed.errors import BadInput, abridged
from mpifed.experiment.fields import Count, Positive, Section, Seed, setting
from mpifed.experiment.keys import flatten
from mpifed.experiment.loading import Draft, read_toml

FOLDER = Path(__file__).with_name("tasks")
_MOST_ROUNDS = 1_000_000
"""The clock ends each run, long before this."""
_RULE_FOR_KEY = {
    "seed": "seeds",
    "rounds": "seconds",
    "stop.sim_seconds": "seconds",
    "run.eval_seconds": "evaluations",
}


class Rules(Section):
    """The table `[benchmark]` of a task's file."""

    seconds: Positive = setting("The simulated time that each run gets")
    target: Annotated[float, Field(gt=0, le=1)] = setting("The test accuracy whose cost is measured")
    trials: Count = setting("The most settings that one method may try")
    seeds: Annotated[list[Seed], Field(min_length=1)] = setting("Each setting is run with all of these")
    evaluations: Annotated[int, Field(ge=10, le=10**6)] = setting("How often a run is scored")

    @property
    def eval_seconds(self) -> float:
        """A round is evaluated just after each multiple of this. So the last one lies a little before the end."""
        return self.seconds / (self.evaluations + 0.25)


@dataclass(frozen=True)
class Task:
    """One problem, and the populations on which each method meets it."""

    file: Path
    rules: Rules
    populations: dict[str, dict[str, Any]]
    """For each population, all the settings that no method may change."""

    @classmethod
    def read(cls, name: str) -> "Task":
        """Read one of mpifed's own tasks by its name, or a user's by its path."""
        file = _file_of(name)
        shared = read_toml(file)
        rules = _rules(file, shared.pop("benchmark", None))
        populations = _populations(file, shared.pop("populations", None))
        timing = {"rounds": _MOST_ROUNDS, "stop.sim_seconds": rules.seconds, "run.eval_seconds": rules.eval_seconds}
        for settings in (shared, *populations.values()):
            _refuse_keys_that_the_rules_set(file, settings)
        return cls(file, rules, {name: _layered(file, shared, own, timing) for name, own in populations.items()})

    @property
    def name(self) -> str:
        return self.file.stem

    @property
    def stored_results(self) -> Path | None:
        """The rows of the standard methods, if they come with mpifed."""
        file = self.file.with_suffix(".csv")
        return file if self.file.parent == FOLDER and file.exists() else None


def _file_of(name: str) -> Path:
    if name.lower().endswith(".toml"):
        return Path(name).expanduser().absolute()
    built_in = {file.stem: file for file in sorted(FOLDER.glob("*.toml"))}
    if name not in built_in:
        raise BadInput(f"--task is {name!r}. Choose from {abridged(built_in)}, or name a .toml file.")
    return built_in[name]


def _rules(file: Path, table: object) -> Rules:
    try:
        return Rules.model_validate(table)
    except ValidationError as refusal:
        first = refusal.errors()[0]
        key = ".".join(["benchmark", *map(str, first["loc"])])
        raise BadInput(f"{key} in {file}: {first['msg']}. [benchmark] has {abridged(Rules.model_fields)}.") from None


def _populations(file: Path, tables: object) -> dict[str, dict[str, Any]]:
    if isinstance(tables, dict) and tables and all(isinstance(table, dict) for table in tables.values()):
        return tables
    raise BadInput(f"{file} needs a table for each population, as in [populations.spread], with keys of clock.")


def _refuse_keys_that_the_rules_set(file: Path, settings: dict[str, Any]) -> None:
    for key in flatten(settings):
        if key in _RULE_FOR_KEY:
            raise BadInput(f"{file} sets {key}, but benchmark.{_RULE_FOR_KEY[key]} decides that. Remove {key}.")


def _layered(file: Path, *layers: dict[str, Any]) -> dict[str, Any]:
    """Lay each on the one before, and make the paths independent of the task's file."""
    draft = Draft()
    for layer in layers:
        draft.apply(layer, file.parent)
    return draft.settings
