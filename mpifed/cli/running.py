"""`mpifed run` and `mpifed sweep`. Settings are checked before torch is imported, so that a typo is quick."""

import contextlib
import logging
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from mpifed.cli.progress import progress
from mpifed.cli.terminal import complain, fall_silent, say
from mpifed.errors import EXIT_STATUS, BadInput, Failure
from mpifed.experiment.loading import default_folder, draft_from
from mpifed.experiment.sweep import SweepRun, read_sweep, run_at
from mpifed.launch.stop_requests import OUT_OF_TIME
from mpifed.parallel.launcher import launched
from mpifed.parallel.world import World

if TYPE_CHECKING:
    from mpifed.launch.options import LaunchOptions, Outcome

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> int:
    return _on_all_ranks(_run, arguments)


def sweep(arguments: Namespace) -> int:
    if not arguments.list:
        return _on_all_ranks(_sweep, arguments)
    for index, listed in enumerate(_runs(arguments) if launched()[1] == 0 else ()):
        print(arguments.index or index, listed.name)
    return 0


def _on_all_ranks(command: Callable[[Namespace, World], int], arguments: Namespace) -> int:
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
        world.any(False)  # a launcher may kill all ranks when the first one exits
    return status


def _run(arguments: Namespace, world: World) -> int:
    if world.rank:
        fall_silent()
    with world.together():
        draft = draft_from(arguments.file, arguments.overrides)
        experiment = draft.finish()
    for note in draft.notes:
        log.info(note)
    from mpifed.launch.execution import execute

    out = arguments.out or default_folder(arguments.file)
    with contextlib.nullcontext() if arguments.quiet or world.rank else progress(experiment) as on_round:
        outcome = execute(experiment, out, world, _options(arguments, on_round))
    _check_progress([outcome])
    if outcome.status == "diverged" and world.rank == 0:
        complain(f"Diverged. {outcome.reason} The rounds before are in {out}.")
    elif outcome.status != "diverged":
        log.info(f"{out}: {_described(outcome, arguments)}")
    return EXIT_STATUS[outcome.status]


def _sweep(arguments: Namespace, world: World) -> int:
    with world.together():
        runs = _runs(arguments)
    for note in dict.fromkeys(note for listed in runs for note in listed.notes) if world.rank == 0 else ():
        log.info(note)
    from mpifed.launch.sweeping import group_of, run_sweep

    if (group := group_of(world, arguments.ranks_per_run)).rank:
        fall_silent()

    def report(ended: SweepRun, outcome: "Outcome") -> None:
        log.log(
            logging.WARNING if outcome.status == "diverged" else logging.INFO,
            f"{ended.name}: {_described(outcome, arguments)}",
        )

    out = arguments.out or default_folder(arguments.file)
    outcomes = run_sweep(runs, out, world, group, _options(arguments, None), report)
    _check_progress(outcomes)
    counts = Counter(outcome.status for outcome in outcomes)
    if world.rank == 0 and not arguments.quiet:
        say(f"{out}: {', '.join(f'{count} {status}' for status, count in counts.items())}.", sys.stdout)
    return EXIT_STATUS["stopped" if counts["stopped"] else "finished"]


def _runs(arguments: Namespace) -> list[SweepRun]:
    if arguments.file is None:
        raise BadInput("A sweep needs a file. Write `mpifed sweep FILE`.")
    runs = read_sweep(arguments.file, arguments.overrides)
    return runs if arguments.index is None else [run_at(arguments.index, runs)]


def _options(arguments: Namespace, on_round: Callable[[dict[str, float]], None] | None) -> "LaunchOptions":
    from mpifed.launch.options import LaunchOptions

    return LaunchOptions(
        arguments.stop_requests,
        on_round=on_round,
        stop_after=arguments.stop_after,
        overwrite=arguments.overwrite,
        accept_changes=arguments.accept_changes,
        file=arguments.file,
    )


def _check_progress(outcomes: Sequence["Outcome"]) -> None:
    """Status 75 asks for a requeue, which would never end if each launch got nowhere."""
    reasons = [outcome.reason for outcome in outcomes if outcome.reason in OUT_OF_TIME and outcome.status == "stopped"]
    if reasons and not any(outcome.rounds_run for outcome in outcomes):
        raise Failure(f"Stopped by {reasons[0]} before one round was finished. Give the job more time or more ranks.")


def _described(outcome: "Outcome", arguments: Namespace) -> str:
    if not outcome.started:
        return f"stopped by {outcome.reason} before it started, and wrote nothing."
    if outcome.status == "stopped":
        how = ", without --overwrite," * arguments.overwrite
        return f"stopped by {outcome.reason} after round {outcome.last_round}. The same command{how} resumes."
    if outcome.status == "diverged":
        return f"diverged. {outcome.reason}"
    why = f", because {outcome.reason}" * bool(outcome.reason)
    return f"{'finished' if outcome.rounds_run else 'already finished'} after {outcome.last_round} rounds{why}."
