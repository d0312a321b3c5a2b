"""What `sweep` and `benchmark` share: carrying out many runs, and telling how each ended."""

import logging
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mpifed.cli.launching import check_progress, describe, launch_options, load_libraries
from mpifed.cli.terminal import fall_silent, say
from mpifed.errors import EXIT_STATUS
from mpifed.experiment.sweep import SweepRun
from mpifed.parallel.world import World

if TYPE_CHECKING:
    from mpifed.launch.options import Outcome

log = logging.getLogger(__name__)


def run_all(runs: Sequence[SweepRun], out: Path, arguments: Namespace, world: World) -> int:
    """Run or resume each run in its folder under `out`, and return the exit status."""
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

    outcomes = run_sweep(runs, out, world, group, launch_options(arguments), report)
    check_progress(outcomes)

    counts = Counter(outcome.status for outcome in outcomes)
    if world.rank == 0 and not arguments.quiet:
        tally = ", ".join(f"{count} {status}" for status, count in counts.items())
        say(f"{out}: {tally}.", sys.stdout)
    return EXIT_STATUS["stopped" if counts["stopped"] else "finished"]
