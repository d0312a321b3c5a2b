"""Launching the runs of a sweep, side by side on groups of ranks."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from mpifed.data import corpus
from mpifed.errors import BadInput, Failure, Interrupted
from mpifed.experiment.sweep import SweepRun
from mpifed.front_end import option
from mpifed.launch.execution import execute, files_read, inspect_folder, prepare
from mpifed.launch.options import LaunchOptions, Outcome
from mpifed.parallel.devices import with_gpu_sharers
from mpifed.parallel.world import World
from mpifed.quiet import silenced, without_repeats
from mpifed.resuming.previous_run import written_before_requeue
from mpifed.rounds.reproducibility import reproducibly
from mpifed.storage.folder import RunFolder
from mpifed.storage.protection import Inputs, refuse_to_write_over

log = logging.getLogger(__name__)

OutcomeListener = Callable[[SweepRun, Outcome], None]


def group_of(world: World, ranks_per_run: int | None) -> World:
    """Return the group of ranks that this rank shares its runs with."""
    size = ranks_per_run or world.size
    if world.size % size:
        raise BadInput(
            f"{option('--ranks-per-run')} is {size}, which does not divide the {world.size} ranks. Change either."
        )
    return world.split(size)


def run_sweep(
    runs: Sequence[SweepRun], out: Path, world: World, group: World, options: LaunchOptions, report: OutcomeListener
) -> list[Outcome]:
    """Check all runs, then launch them, and return all outcomes on every rank.

    The runs are dealt out to the groups in turn. A group's first rank calls `report` as each of its launches ends.
    """
    group_number = world.rank // group.size
    own_runs = runs[group_number :: world.size // group.size]
    devices = [run.experiment.run.device for run in runs]
    group = replace(group, gpu_sharers=with_gpu_sharers(world, devices).gpu_sharers)

    # One run may start from another's model.
    inputs = world.on_root(lambda: list({file for run in runs for file in files_read(run.experiment, options)}))
    with world.together(), silenced():  # each run shows its notes when it starts
        for run in own_runs:
            if not _reason_to_stop(group, options):
                _check(run, out / run.name, group, options, inputs)

    if options.overwrite:
        reason = _reason_to_stop(world, options)
        if reason:
            if world.rank == 0:
                log.warning(
                    f"Stopped by {reason} before anything was overwritten. Repeat it with {option('--overwrite')}."
                )
            return [Outcome.before_start(reason)] * len(runs)
        # All are cleared at once. Otherwise, after a stop, the runs not yet reached would pass for finished.
        with world.together():
            if group.rank == 0:
                for run in own_runs:
                    _clear(out / run.name)
        options = replace(options, overwrite=False)

    with world.together(), without_repeats(logging.getLogger(corpus.__name__)):
        own_outcomes = [_launch(run, out / run.name, group, options, report) for run in own_runs]
    by_rank = world.allgather(own_outcomes if group.rank == 0 else [])
    return [outcome for outcomes in by_rank for outcome in outcomes]


def _check(run: SweepRun, out: Path, group: World, options: LaunchOptions, inputs: Inputs) -> None:
    """Refuse now all that a run's launch would refuse, and not after the runs before it have trained."""
    with _naming_in_failures(run), reproducibly(run.experiment, group), suppress(Interrupted):
        with options.stop_requests.detecting_hangs(group.name, has_other_ranks=group.size > 1):
            setup = prepare(run.experiment, out, group, options)
        _, previous = inspect_folder(out, setup, group, options)
        will_write = previous is None or not previous.is_over(run.experiment)
        if will_write:
            group.on_root(lambda: refuse_to_write_over(out, inputs))


def _clear(out: Path) -> None:
    if out.is_dir() and not written_before_requeue(out):
        folder = RunFolder(out)
        folder.claim()
        folder.clear()
        folder.release()


def _launch(run: SweepRun, out: Path, group: World, options: LaunchOptions, report: OutcomeListener) -> Outcome:
    reason = _reason_to_stop(group, options)
    if reason:
        return Outcome.before_start(reason)
    with _naming_in_failures(run):
        outcome = execute(run.experiment, out, group, replace(options, case=run.case))
    if group.rank == 0:
        report(run, outcome)
    return outcome


def _reason_to_stop(ranks: World, options: LaunchOptions) -> str:
    """Return a reason that any of the ranks has, the same on all of them, or an empty string."""
    return max(ranks.allgather(options.stop_requests.reason()))


@contextmanager
def _naming_in_failures(run: SweepRun) -> Iterator[None]:
    try:
        yield
    except BadInput as failure:
        raise BadInput(f"Run {run.name}: {failure}") from None
    except Failure as failure:
        raise Failure(f"Run {run.name}: {failure}") from None
