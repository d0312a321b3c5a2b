"""`mpifed sweep`."""

from argparse import Namespace

from mpifed.cli.launching import on_all_ranks
from mpifed.cli.sweeping import run_all
from mpifed.cli.terminal import is_first_process
from mpifed.errors import BadInput
from mpifed.experiment.loading import default_folder
from mpifed.experiment.sweep import SweepRun, read_sweep, run_at
from mpifed.parallel.world import World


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
    return run_all(runs, arguments.out or default_folder(arguments.file), arguments, world)


def _chosen_runs(arguments: Namespace) -> list[SweepRun]:
    if arguments.file is None:
        raise BadInput("A sweep needs a file. Write `mpifed sweep FILE`.")
    runs = read_sweep(arguments.file, arguments.overrides)
    return runs if arguments.index is None else [run_at(arguments.index, runs)]
