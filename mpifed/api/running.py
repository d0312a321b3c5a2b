"""`mpifed.run`, `mpifed.sweep` and `mpifed.plan`."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd

from mpifed.api import Place
from mpifed.api.arguments import checked_count, experiment_from, file_of, output_folder, sweep_runs_from
from mpifed.api.messages import showing_messages
from mpifed.api.objects import has_passed_module, sections_for_objects
from mpifed.api.traces import Trace, trace_on_all_ranks
from mpifed.errors import EXIT_STATUS
from mpifed.experiment.schema import Experiment, objects_of
from mpifed.experiment.sweep import SweepRun
from mpifed.launch.execution import execute
from mpifed.launch.options import LaunchOptions, Outcome
from mpifed.launch.stop_requests import StopRequests
from mpifed.launch.sweeping import group_of, run_sweep
from mpifed.parallel.world import World
from mpifed.planning.plan import make_plan
from mpifed.storage.reading import read_runs
from mpifed.user_code.references import lending

log = logging.getLogger(__name__)


def run(
    experiment: Place | Mapping[str, Any] | Experiment,
    *,
    out: Place | None = None,
    model: Any = None,
    data: Any = None,
    algorithm: Any = None,
    comm: Any = None,
    on_round: Callable[[dict[str, float]], object] | None = None,
    overwrite: bool = False,
    accept_changes: bool = False,
) -> Trace:
    """Run an experiment, or resume it. Under `mpirun`, every rank makes the same call.

    A run that diverges or is stopped returns its trace too, so check `status`. Ctrl-C, or an exception in `on_round`,
    saves the run and is then raised. On several ranks, any other exception aborts the MPI job.

    Args:
        experiment: A TOML file, a mapping with its keys, or an `Experiment`. In the last two, a loss, a metric or a
            factory may be the function itself.
        out: The run's folder. By default `runs/` and the file's stem, or `runs/default`.
        model: A `torch.nn.Module`, or a factory of one. A module is copied, and the run starts from rank 0's weights.
        data: A mapping with `x`, `y` and [their kin](data.md), a torch `Dataset`, or a factory.
        algorithm: An `Algorithm`, or its class.
        comm: An mpi4py communicator, if not all ranks are to take part.
        on_round: Gets each finished round's row of `/rounds`, on rank 0.
        overwrite: Start again in a folder that holds a run.
        accept_changes: Resume although [your code has changed](clusters.md#when-your-code-changes).

    Returns:
        The run's trace, on every rank.

    Raises:
        BadInput: On every rank, for what the command line reports with status 2.
        SystemExit: With 75, if SIGTERM or SIGUSR1 comes before the run has started, so that there is no trace.

    Examples:
        >>> import torch
        >>> x = torch.randn(400, 5)
        >>> trace = mpifed.run(
        ...     {"rounds": 20, "partition": {"clients": 4, "test_fraction": 0.2}, "local": {"lr": 0.5}},
        ...     model=torch.nn.Linear(5, 2),
        ...     data={"x": x, "y": x[:, 0] > 0},
        ...     out="runs/signs",
        ... )
        >>> trace.status, bool(trace.rounds.test_accuracy.iloc[-1] > 0.9)
        ('finished', True)
    """
    stop_requests = StopRequests()
    world = World.start(comm)
    with stop_requests.listening(), _called_from_python(experiment, world):
        folder = output_folder(out, experiment)
        passed_sections = sections_for_objects(world, model, data, algorithm)
        with world.together():
            checked = experiment_from(experiment, passed_sections)
        options = LaunchOptions(
            stop_requests, on_round, overwrite=overwrite, accept_changes=accept_changes, file=file_of(experiment)
        )
        outcome = execute(checked, folder, world, options)
        _warn_of_outcome(str(folder), checked, outcome)
        if outcome.started and outcome.reason != "SIGINT":
            return trace_on_all_ranks(folder, world)
    raise _exception_for_stop([outcome])


def sweep(
    sweep: Place | Mapping[str, Any],
    *,
    out: Place | None = None,
    model: Any = None,
    data: Any = None,
    algorithm: Any = None,
    comm: Any = None,
    ranks_per_run: int | None = None,
    overwrite: bool = False,
    accept_changes: bool = False,
) -> pd.DataFrame:
    """Run or resume every run of [a sweep](commands.md#sweeps), each in a folder of its own.

    `model`, `data` and `algorithm` are as in `run`. A case may have its own, as in `{"algorithm": Mine(0.5)}`.

    Args:
        sweep: A TOML file, or a mapping with its keys, `sweep` or `cases` among them.
        out: The folder of the runs' folders.
        ranks_per_run: Run side by side on groups of that many ranks.
        overwrite: Start every run again.
        accept_changes: Resume although your code has changed.

    Returns:
        What `read_runs` gives for that folder, on every rank.

    Raises:
        SystemExit: With 75, if SIGTERM or SIGUSR1 stops it. The same call resumes.

    Examples:
        >>> grid = {"algorithm.kind": ["fedavg", "fednova"], "seed": [0, 1]}
        >>> rounds = mpifed.sweep({"rounds": 3, "sweep": grid}, out="runs/both")
        >>> rounds.query("round == 3").groupby("algorithm.kind").test_accuracy.count().to_dict()
        {'fedavg': 2, 'fednova': 2}
    """
    stop_requests = StopRequests()
    world = World.start(comm)
    with stop_requests.listening(), _called_from_python(sweep, world):
        folder = output_folder(out, sweep)
        passed_sections = sections_for_objects(world, model, data, algorithm)
        with world.together():
            runs = sweep_runs_from(sweep, passed_sections)
        group = group_of(world, checked_count("ranks_per_run", ranks_per_run))
        options = LaunchOptions(stop_requests, overwrite=overwrite, accept_changes=accept_changes, file=file_of(sweep))

        def report(ended: SweepRun, outcome: Outcome) -> None:
            _warn_of_outcome(ended.name, ended.experiment, outcome)

        outcomes = run_sweep(runs, folder, world, group, options, report)
        if all(outcome.status != "stopped" for outcome in outcomes):
            return world.on_root(lambda: read_runs(folder))
    raise _exception_for_stop(outcomes)


def plan(
    experiment: Place | Mapping[str, Any] | Experiment,
    *,
    model: Any = None,
    data: Any = None,
    algorithm: Any = None,
    ranks: int | None = None,
) -> dict[str, Any]:
    """Work out the steps, simulated time, bias, traffic and memory of an experiment, without running it.

    The other arguments are as in `run`.

    Args:
        ranks: Also predict a round's real time on that many ranks, by training one rank's share for a few seconds.

    Returns:
        What `mpifed plan --json` prints.

    Examples:
        >>> found = mpifed.plan({"rounds": 10, "work": {"kind": "steps", "steps": 5}})
        >>> found["clients"], found["total_steps"], found["sim_time"]
        (30, 1500, 50.0)
    """
    world = World()
    with _called_from_python(experiment, world):
        checked = experiment_from(experiment, sections_for_objects(world, model, data, algorithm))
        return make_plan(checked, checked_count("ranks", ranks))


@contextmanager
def _called_from_python(given: object, world: World) -> Iterator[None]:
    """Show messages, abort all ranks on a crash, and let references stand for the objects in an `Experiment`."""
    objects = objects_of(given) if isinstance(given, Experiment) else {}
    with showing_messages(world.rank), world.aborting_on_crash(), lending(objects):
        yield


def _warn_of_outcome(name: str, experiment: Experiment, outcome: Outcome) -> None:
    """Warn where the result may not be what the caller takes it for."""
    if outcome.status == "diverged":
        log.warning(f"{name} diverged. {outcome.reason}")
    elif outcome.status == "finished" and not outcome.rounds_run and has_passed_module(experiment):
        log.warning(
            f"{name} was finished already, so nothing was trained. To start from the weights that you passed, "
            "pass overwrite=True or another out=."
        )
    elif not outcome.started:
        log.warning(f"{name}: stopped by {outcome.reason} before it started, and wrote nothing.")


def _exception_for_stop(outcomes: Sequence[Outcome]) -> BaseException:
    """Return the exception with which the caller's script ends as the signal meant it to."""
    is_ctrl_c = any(outcome.reason == "SIGINT" for outcome in outcomes)
    return KeyboardInterrupt() if is_ctrl_c else SystemExit(EXIT_STATUS["stopped"])
