"""`mpifed doctor`."""

from argparse import Namespace

from mpifed.parallel.world import World
from mpifed.planning.diagnosis import diagnose


def doctor(arguments: Namespace) -> int:
    """Print a line for each check of the installation, and return 1 if any needs mending."""
    world = World.start()
    with world.aborting_on_crash():
        findings = diagnose(world)
        if world.rank == 0:
            for finding in findings:
                verdict = "FIX" if finding.is_fault else "ok"
                print(f"{verdict:<4}{finding.subject:<10}{finding.text}", flush=True)
        world.any(False)  # a barrier, since a launcher may kill all ranks when the first one exits
    return int(any(finding.is_fault for finding in findings))
