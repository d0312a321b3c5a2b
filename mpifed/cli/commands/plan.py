"""`mpifed plan`."""

import json
from argparse import Namespace

from mpifed.cli.plan_text import plan_as_text
from mpifed.cli.settings import read_experiment
from mpifed.cli.terminal import is_first_process
from mpifed.errors import BadInput
from mpifed.experiment.sweep import is_sweep, read_sweep, run_at


def plan(arguments: Namespace) -> int:
    """Print what an experiment, or one run of a sweep, will do."""
    has_index = arguments.index is not None
    if is_sweep(arguments.file) != has_index:
        raise BadInput("Give --index I with a sweep file, and only then. `mpifed sweep FILE --list` numbers its runs.")
    if has_index:
        runs = read_sweep(arguments.file, arguments.overrides)
        experiment = run_at(arguments.index, runs).experiment
    else:
        experiment = read_experiment(arguments)
    if not is_first_process():
        return 0

    from mpifed.planning.plan import make_plan

    summary = make_plan(experiment, arguments.ranks)
    print(json.dumps(summary, indent=2) if arguments.json else plan_as_text(summary), flush=True)
    return 0
