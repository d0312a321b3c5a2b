"""What `run` and `sweep` share: all ranks carry out the command, and one tells how it ended."""

from __future__ import annotations

import gc
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from mpifed.cli.terminal import complain
from mpifed.errors import Failure
from mpifed.launch.stop_requests import OUT_OF_TIME
from mpifed.parallel.world import World

if TYPE_CHECKING:
    from mpifed.launch.options import LaunchOptions, Outcome, RowListener


def on_all_ranks(command: Callable[[Namespace, World], int], arguments: Namespace) -> int:
    """Start MPI, carry out the command, and return its exit status. Rank 0 alone reports a failure."""
    world = World.start()
    if arguments.walltime:
        arguments.stop_requests.set_time_limit(arguments.walltime)
    with world.aborting_on_crash():
        try:
            status = command(arguments, world)
        except Failure as failure:
            status = failure.exit_status
            if world.rank == 0:
                complain(str(failure))
        world.any(False)  # a barrier, since a launcher may kill all ranks when the first one exits
    return status


def load_libraries() -> None:
    """Import what training needs, and hide it from the garbage collector.

    These objects live as long as the process. Searching them for garbage would slow both its start and its exit.
    """
    if "torch" in sys.modules:
        return
    gc.disable()
    try:
        import_module("mpifed.launch.execution")
        gc.freeze()
    finally:
        gc.enable()


def launch_options(arguments: Namespace, on_round: RowListener | None = None) -> LaunchOptions:
    from mpifed.launch.options import LaunchOptions

    return LaunchOptions(
        arguments.stop_requests,
        on_round=on_round,
        stop_after=arguments.stop_after,
        overwrite=arguments.overwrite,
        accept_changes=arguments.accept_changes,
        file=arguments.file,
    )


def check_progress(outcomes: Sequence[Outcome]) -> None:
    """Fail a launch that ran out of time with no round done. Status 75 would requeue it for ever."""
    if any(outcome.rounds_run for outcome in outcomes):
        return
    for outcome in outcomes:
        if outcome.status == "stopped" and outcome.reason in OUT_OF_TIME:
            raise Failure(
                f"Stopped by {outcome.reason} before one round was finished. Give the job more time or more ranks."
            )


def describe(outcome: Outcome, overwrite: bool) -> str:
    """Return how a launch ended, as words that follow the run's name."""
    if not outcome.started:
        return f"stopped by {outcome.reason} before it started, and wrote nothing."
    if outcome.status == "stopped":
        command = "The same command, without --overwrite," if overwrite else "The same command"
        return f"stopped by {outcome.reason} after round {outcome.last_round}. {command} resumes."
    if outcome.status == "diverged":
        return f"diverged. {outcome.reason}"
    verb = "finished" if outcome.rounds_run else "already finished"
    why = f", because {outcome.reason}" if outcome.reason else ""
    return f"{verb} after {outcome.last_round} rounds{why}."
