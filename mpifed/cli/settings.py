"""The experiment that a command's file and overrides give, for the commands that start no MPI."""

import logging
from argparse import Namespace

from mpifed.cli.terminal import is_first_process
from mpifed.experiment.loading import draft_from
from mpifed.experiment.schema import Experiment

log = logging.getLogger(__name__)


def read_experiment(arguments: Namespace) -> Experiment:
    """Return the experiment, and say which of the file's keys the overrides have dropped."""
    draft = draft_from(arguments.file, arguments.overrides)
    experiment = draft.finish()
    if is_first_process():
        for note in draft.notes:
            log.info(note)
    return experiment
