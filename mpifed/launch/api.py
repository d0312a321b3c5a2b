"""`mpifed.run`: an experiment from Python."""

import logging
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from mpifed.errors import EXIT_STATUS, BadInput
from mpifed.experiment.loading import Draft, default_folder, read_toml
from mpifed.experiment.schema import Experiment
from mpifed.files.references import reference_to
from mpifed.launch.execution import execute
from mpifed.launch.options import Options
from mpifed.launch.python_messages import speaking_to_python
from mpifed.launch.stopping import Stopper
from mpifed.parallel.world import World
from mpifed.rounds.setting_up import Factories
from mpifed.storage.reading import Trace, read_trace

log = logging.getLogger(__name__)


def run(
    experiment: str | os.PathLike[str] | Mapping[str, Any] | Experiment,
    *,
    out: str | os.PathLike[str] | None = None,
    model: Callable[..., Any] | None = None,
    data: Callable[..., Any] | None = None,
    comm: Any = None,
    on_round: Callable[[dict[str, float]], object] | None = None,
    overwrite: bool = False,
) -> Trace:
    """Run or resume an experiment on the ranks of `comm`, and return its trace on each of them.

    `model` and `data` are factories, as for the `python` kinds. `on_round` gets each finished round's row on
    rank 0. `overwrite` starts again in a folder that holds a run.

    Bad input raises `BadInput` on every rank; a run that diverges or is stopped returns its trace,
    whose `status` says so. Ctrl-C saves the run and then raises KeyboardInterrupt. Another signal that
    comes before the run has started raises SystemExit(75), since there is no trace to return.
    """
    stopper, world = Stopper(), World.start(comm)
    file = Path(experiment) if isinstance(experiment, str | os.PathLike) else None
    folder = default_folder(file) if out is None else Path(out).expanduser()
    with stopper.listening(), speaking_to_python(world.rank), world.aborting_on_crash():
        with world.together():
            settings = _settings(file or experiment, {"model": model, "data": data})
        options = Options(stopper, Factories(model, data), on_round, overwrite=overwrite)
        outcome = execute(settings, folder, world, options)
        if outcome.status == "diverged":
            log.warning(outcome.reason)
        elif outcome.status == "finished" and not outcome.rounds_run and (model or data):
            log.warning(
                f"{folder} was finished already, so nothing was trained. If your factory differs, "
                "pass overwrite=True or another out=."
            )
        elif not outcome.started:
            log.warning(f"{folder}: stopped by {outcome.reason} before it started, and wrote nothing.")
        if outcome.started and outcome.reason != "SIGINT":
            return world.on_root(lambda: read_trace(folder))
    raise KeyboardInterrupt if outcome.reason == "SIGINT" else SystemExit(EXIT_STATUS["stopped"])


def _settings(given: object, factories: Mapping[str, Callable[..., Any] | None]) -> Experiment:
    draft = Draft()
    if isinstance(given, Path):
        draft.apply(read_toml(given), given.absolute().parent)
    elif isinstance(given, Experiment):
        draft.apply(given.model_dump(exclude_unset=True), Path.cwd())
    elif isinstance(given, Mapping):
        draft.apply(given, Path.cwd())
    else:
        raise BadInput(f"The experiment is a {type(given).__name__}. Pass a path, a mapping or an Experiment.")
    for section, factory in factories.items():
        if factory is not None:
            if not callable(factory) or isinstance(factory, nn.Module):
                raise BadInput(f"{section} is a {type(factory).__name__}. Pass a function or a class that makes one.")
            # A partial's keywords are settings like any others, and tell two runs apart.
            function, args = (factory.func, factory.keywords) if isinstance(factory, partial) else (factory, {})
            given_as = {"kind": "python", "factory": reference_to(function), **({"args": args} if args else {})}
            draft.apply({section: given_as}, Path.cwd())
    for note in draft.notes:
        log.info(note)
    return draft.finish()
