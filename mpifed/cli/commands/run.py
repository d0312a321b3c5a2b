"""`mpifed run`."""

import logging
from argparse import Namespace
from contextlib import nullcontext

from mpifed.cli.launching import check_progress, describe, launch_options, load_libraries, on_all_ranks
from mpifed.cli.progress import progress
from mpifed.cli.terminal import complain, fall_silent
from mpifed.errors import EXIT_STATUS
from mpifed.experiment.loading import default_folder, draft_from
from mpifed.parallel.world import World

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> int:
    """Run one experiment, or resume it."""
    return on_all_ranks(_run, arguments)


def _run(arguments: Namespace, world: World) -> int:
    if world.rank != 0:
        fall_silent()
    with world.together():
        draft = draft_from(arguments.file, arguments.overrides)
        experiment = draft.finish()
    for note in draft.notes:
        log.info(note)

    load_libraries()
    from mpifed.launch.execution import execute

    out = arguments.out or default_folder(arguments.file)
    shows_progress = world.rank == 0 and not arguments.quiet
    with progress(experiment) if shows_progress else nullcontext() as on_round:
        outcome = execute(experiment, out, world, launch_options(arguments, on_round))
    check_progress([outcome])

    if outcome.status != "diverged":
        log.info(f"{out}: {describe(outcome, arguments.overwrite)}")
    elif world.rank == 0:
        complain(f"Diverged. {outcome.reason} The rounds before are in {out}.")
    return EXIT_STATUS[outcome.status]
