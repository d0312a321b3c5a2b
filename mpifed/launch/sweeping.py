"""Many runs, side by side on groups of ranks."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from mpifed.data import corpus
from mpifed.errors import BadInput, Failure, Interrupted
from mpifed.experiment.sweep import SweepRun
from mpifed.front_end import option
from mpifed.launch.execution import execute, files_read, inspect_folder, prepared
from mpifed.launch.options import LaunchOptions, Outcome
from mpifed.parallel.devices import with_gpu_sharers
from mpifed.parallel.world import World
from mpifed.quiet import silenced, without_repeats
from mpifed.resuming.previous_run import written_before_requeue
from mpifed.rounds.reproducibility import reproducibly
from mpifed.storage.folder import RunFolder
from mpifed.storage.protection import Inputs, refuse_to_write_over

log = logging.getLogger(__name__)


def run_sweep(
    runs: Sequence[SweepRun],
    out: Path,
    world: World,
    group: World,
    options: LaunchOptions,
    report: Callable[[SweepRun, Outcome], None],
) -> list[Outcome]:
    """The outcomes, on every rank. Each group of ranks takes its turn of the runs."""
    mine = runs[world.rank // group.size :: world.size // group.size]
    outcomes: list[Outcome] = []
    devices = [run.experiment.run.device for run in runs]
    group = dataclasses.replace(group, gpu_sharers=with_gpu_sharers(world, devices).gpu_sharers)
    # One run may start from another's model.
    inputs = world.on_root(lambda: list({one for run in runs for one in files_read(run.experiment, options)}))
    with world.together(), silenced():  # each run will say its piece when it starts
        for run in mine:
            if not _reason_to_stop(group, options):
                _check(run, out / run.name, group, options, inputs)
    if options.overwrite:
        if reason := _reason_to_stop(world, options):
            if world.rank == 0:
                log.warning(
                    f"Stopped by {reason} before anything was overwritten. Repeat it with {option('--overwrite')}."
                )
            return [Outcome.before_start(reason)] * len(runs)
        # All at once, or after a stop the runs not yet reached would pass for finished.
        with world.together():
            for run in mine if group.rank == 0 else ():
                _clear(out / run.name)
        options = dataclasses.replace(options, overwrite=False)
    with world.together(), without_repeats(logging.getLogger(corpus.__name__)):
        for run in mine:
            if reason := _reason_to_stop(group, options):
                outcomes.append(Outcome.before_start(reason))
                continue
            with _named(run):
                outcomes.append(
                    execute(run.experiment, out / run.name, group, dataclasses.replace(options, case=run.case))
                )
            if group.rank == 0:
                report(run, outcomes[-1])
    return [outcome for part in world.allgather(outcomes if group.rank == 0 else []) for outcome in part]


def group_of(world: World, ranks_per_run: int | None) -> World:
    if world.size % (size := ranks_per_run or world.size):
        raise BadInput(
            f"{option('--ranks-per-run')} is {size}, which does not divide the {world.size} ranks. Change either."
        )
    return world.split(size)


def _check(run: SweepRun, folder: Path, group: World, options: LaunchOptions, inputs: Inputs) -> None:
    """All that can be refused is refused now, and not after the runs before it."""
    with _named(run), reproducibly(run.experiment, group), suppress(Interrupted):
        with options.stop_requests.detecting_hangs(group.name, has_other_ranks=group.size > 1):
            setup = prepared(run.experiment, folder, group, options)
        _, earlier = inspect_folder(folder, setup, group, options)
        if not (earlier and earlier.is_over(run.experiment)):
            group.on_root(lambda: refuse_to_write_over(folder, inputs))


def _clear(path: Path) -> None:
    if path.is_dir() and not written_before_requeue(path):
        (folder := RunFolder(path)).claim()
        folder.clear()
        folder.release()


def _reason_to_stop(ranks: World, options: LaunchOptions) -> str:
    return max(ranks.allgather(options.stop_requests.reason()))


@contextmanager
def _named(run: SweepRun) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise (BadInput if isinstance(failure, BadInput) else Failure)(f"Run {run.name}: {failure}") from None
