"""`mpifed init` and `mpifed doctor`."""

from argparse import Namespace
from importlib import resources

from mpifed.errors import BadInput


def init(arguments: Namespace) -> int:
    template = resources.files("mpifed.experiment").joinpath("template.toml").read_text()
    try:
        with arguments.file.open("x") as file:
            file.write(template.replace("THIS_FILE", arguments.file.name))
    except OSError as error:
        raise BadInput(f"Cannot write {arguments.file}: {error.strerror}. Choose another name.") from None
    print(f"Wrote {arguments.file}. Run it with `mpifed run {arguments.file}`.")
    return 0


def doctor(arguments: Namespace) -> int:
    from mpifed.launch.diagnosis import diagnose
    from mpifed.parallel.world import World

    world = World.start()
    with world.aborting_on_crash():
        findings = diagnose(world)
        for finding in findings if world.rank == 0 else ():
            print(f"{'FIX' if finding.is_fault else 'ok':<4}{finding.subject:<10}{finding.text}", flush=True)
        world.any(False)
    return int(any(finding.is_fault for finding in findings))
