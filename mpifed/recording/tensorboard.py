"""`run.tensorboard`: the rows of /rounds as TensorBoard's scalars."""

import math
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.storage.folder import EVENTS_SUFFIX

_FLUSH_SECONDS = 10


def check_installed() -> None:
    if not find_spec("tensorboard"):
        raise BadInput('run.tensorboard needs TensorBoard. Install it with `pip install "mpifed[tensorboard]"`.')


class Events:
    def __init__(self, folder: Path, first_round: int, experiment: Experiment) -> None:
        """TensorBoard forgets what an earlier launch wrote from that round on."""
        from torch.utils.tensorboard import SummaryWriter

        self._tags = {"epsilon": "imagined_epsilon"} if experiment.privacy.noise_cohort else {}
        self._writer = SummaryWriter(
            str(folder), purge_step=first_round, flush_secs=_FLUSH_SECONDS, filename_suffix=EVENTS_SUFFIX
        )

    def add(self, row: Mapping[str, float]) -> None:
        for name, value in row.items():
            if name != "round" and not math.isnan(value):
                self._writer.add_scalar(self._tags.get(name, name), value, int(row["round"]))

    def close(self) -> None:
        self._writer.close()
