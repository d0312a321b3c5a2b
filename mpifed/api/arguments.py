"""Reading the arguments of `run`, `sweep` and `plan`."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpifed.api import Place
from mpifed.api.objects import with_objects_as_sections
from mpifed.errors import BadInput
from mpifed.experiment.loading import Draft, default_folder, read_toml
from mpifed.experiment.schema import Experiment, plain
from mpifed.experiment.sweep import SweepRun, runs_of

log = logging.getLogger(__name__)


def experiment_from(given: object, passed_sections: Mapping[str, Any]) -> Experiment:
    """Return the checked experiment of a file, a mapping or an `Experiment`, with those sections laid over it."""
    table, folder = _table_and_folder(given)
    draft = Draft()
    draft.apply(table, folder)
    draft.apply(passed_sections, Path.cwd())
    for note in draft.notes:
        log.info(note)
    return draft.finish()


def sweep_runs_from(given: object, passed_sections: Mapping[str, Any]) -> list[SweepRun]:
    """Return the runs of a sweep's file or mapping, with those sections laid over each."""
    table, folder = _table_and_folder(given)
    name = str(file_of(given) or "The sweep")
    return runs_of(plain(table), folder, name, {}, passed_sections)


def file_of(given: object) -> Path | None:
    """Return the file that an experiment or a sweep was given as, if it was given as one."""
    return Path(given).expanduser() if isinstance(given, str | os.PathLike) else None


def output_folder(out: Place | None, given: object) -> Path:
    return default_folder(file_of(given)) if out is None else Path(out).expanduser()


def checked_count(name: str, value: Any) -> int | None:
    """Return an optional argument as a positive whole number, or raise BadInput."""
    if value is None:
        return None
    if not hasattr(value, "__index__") or value <= 0:
        raise BadInput(f"{name} is {value!r}. Give a whole number from 1.")
    return int(value)


def _table_and_folder(given: object) -> tuple[dict[str, Any], Path]:
    """Return the settings, and the folder that their relative paths start from."""
    file = file_of(given)
    if file:
        return read_toml(file), file.absolute().parent
    if isinstance(given, Experiment):
        return given.model_dump(exclude_unset=True), Path.cwd()
    if isinstance(given, Mapping):
        return with_objects_as_sections(given), Path.cwd()
    raise BadInput(f"The experiment is a {type(given).__name__}. Pass a path, a mapping or an Experiment.")
