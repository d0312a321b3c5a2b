"""`mpifed sweep`."""

import logging
import sys
from argparse import Namespace
from collections import Counter
from typing import TYPE_CHECKING

from mpifed.cli.launching import check_progress, describe, launch_options, load_libraries, on_all_ranks
from mpifed.cli.terminal import fall_silent, is_first_process, say
from mpifed.errors import EXIT_STATUS, BadInput
from mpifed.experiment.loading import default_folder
from mpifed.experiment.sweep import SweepRun, read_sweep, run_at
from mpifed.parallel.world import World

if TYPE_CHECKING:
    from mpifed.launch.options import Outcome

log = logging.getLogger(__name__)


def sweep(arguments: Namespace) -> int:
    """Run or resume every run of a sweep, or only list them."""
    if not arguments.list:
        return on_all_ranks(_sweep, arguments)
    if is_first_process():
        for index, run in enumerate(_chosen_runs(arguments), start=arguments.index or 0):
            print(index, run.name)
    return 0


def _sweep(arguments: Namespace, world: World) -> int:
    with world.together():
        runs = _chosen_runs(arguments)
    if world.rank == 0:
        distinct_notes = dict.fromkeys(note for run in runs for note in run.notes)
        for note in distinct_notes:
            log.info(note)

    load_libraries()
    from mpifed.launch.sweeping import group_of, run_sweep

    group = group_of(world, arguments.ranks_per_run)
    if group.rank != 0:
        fall_silent()

    def report(run: SweepRun, outcome: "Outcome") -> None:
        level = logging.WARNING if outcome.status == "diverged" else logging.INFO
        log.log(level, f"{run.name}: {describe(outcome, arguments.overwrite)}")

    out = arguments.out or default_folder(arguments.file)
    outcomes = run_sweep(runs, out, world, group, launch_options(arguments), report)
    check_progress(outcomes)

    counts = Counter(outcome.status for outcome in outcomes)
    if world.rank == 0 and not arguments.quiet:
        tally = ", ".join(f"{count} {status}" for status, count in counts.items())
        say(f"{out}: {tally}.", sys.stdout)
    return EXIT_STATUS["stopped" if counts["stopped"] else "finished"]


def _chosen_runs(arguments: Namespace) -> list[SweepRun]:
    if arguments.file is None:
        raise BadInput("A sweep needs a file. Write `mpifed sweep FILE`.")
    runs = read_sweep(arguments.file, arguments.overrides)
    return runs if arguments.index is None else [run_at(arguments.index, runs)]
