"""`run.tensorboard`: the rows of /rounds as TensorBoard's scalars."""

import math
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from mpifed.errors import BadInput
from mpifed.storage.folder import EVENTS_SUFFIX

_FLUSH_SECONDS = 10


def check_installed() -> None:
    if not find_spec("tensorboard"):
        raise BadInput('run.tensorboard needs TensorBoard. Install it with `pip install "mpifed[tensorboard]"`.')


class TensorBoardLog:
    """One launch's file of events. TensorBoard forgets what earlier launches wrote from `first_round` on."""

    def __init__(self, folder: Path, first_round: int, is_epsilon_imagined: bool) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # With privacy.noise_cohort, epsilon is that of a larger run, and must not pass for this one's.
        self._tags = {"epsilon": "imagined_epsilon"} if is_epsilon_imagined else {}
        self._writer = SummaryWriter(
            str(folder), purge_step=first_round, flush_secs=_FLUSH_SECONDS, filename_suffix=EVENTS_SUFFIX
        )

    def add(self, row: Mapping[str, float]) -> None:
        """Log what a row of /rounds has measured."""
        for name, value in row.items():
            if name != "round" and not math.isnan(value):
                self._writer.add_scalar(self._tags.get(name, name), value, int(row["round"]))

    def close(self) -> None:
        self._writer.close()
