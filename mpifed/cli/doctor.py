"""`mpifed doctor`."""

from argparse import Namespace


def doctor(arguments: Namespace) -> int:
    from mpifed.parallel.world import World
    from mpifed.planning.diagnosis import diagnose

    world = World.start()
    with world.aborting_on_crash():
        findings = diagnose(world)
        for finding in findings if world.rank == 0 else ():
            print(f"{'FIX' if finding.is_fault else 'ok':<4}{finding.subject:<10}{finding.text}", flush=True)
        world.any(False)
    return int(any(finding.is_fault for finding in findings))
