"""`mpifed.Trace`. Reading one needs neither torch nor MPI."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import pandas as pd

from mpifed.errors import BadInput
from mpifed.parallel.world import World
from mpifed.storage.checkpoint import checkpoint_in
from mpifed.storage.columns import TABLES
from mpifed.storage.folder import TRACE
from mpifed.storage.reading import as_frame, read_columns

_MOST_BYTES_SENT = 2**24


@dataclass(frozen=True, eq=False)
class Trace:
    """What a run recorded. [A run's files](files.md) explains the columns.

    Attributes:
        status: `running`, `stopped`, `finished` or `diverged`.
        config: The experiment, with every default filled in.
        launches: For each launch, its versions, ranks, devices and engine.
        rounds: A row for each round, from 0.
        updates: A row for each client that was asked to train.
        clients: A row for each client.
        timings: A row for each round and rank.

    Examples:
        >>> trace = mpifed.run({"rounds": 2}, out="runs/two")
        >>> trace.rounds.participants.tolist(), len(trace.updates), len(trace.clients)
        ([0, 30, 30], 60, 30)
    """

    status: str
    config: dict[str, Any] = field(repr=False)
    launches: list[dict[str, Any]] = field(repr=False)
    rounds: pd.DataFrame = field(repr=False)
    updates: pd.DataFrame = field(repr=False)
    clients: pd.DataFrame = field(repr=False)
    timings: pd.DataFrame = field(repr=False)
    _file: Path = field(default=Path(TRACE), repr=False)

    def state_dict(self, best: bool = False, capacity: float | None = None) -> dict[str, Any]:
        """Return the global model, read from the checkpoint beside the trace.

        Args:
            best: Give the model that `run.keep_best` has kept, and not the last.
            capacity: Cut it to this level of [`[capacity]`](capacity.md).

        Examples:
            >>> import torch
            >>> model = torch.nn.Linear(60, 10)
            >>> model.load_state_dict(mpifed.run({"rounds": 2}, model=model, out="runs/own").state_dict())
            <All keys matched successfully>
        """
        from mpifed.saved_models.saved_state import saved_state

        self._read_again({})  # it raises if the checkpoint is no longer this trace's
        return saved_state(checkpoint_in(self._file.parent, best), level=capacity)

    def _read_again(self, wanted: dict[str, None]) -> dict[str, Any]:
        """Return tables from the file, or raise BadInput if another launch has written it since."""
        header, tables = read_columns(self._file, wanted)
        if header.launches != self.launches:
            raise BadInput(f"{self._file.parent} has been run again since this trace was read. Use read_trace.")
        return tables


class _LazyTrace(Trace):
    """A trace that holds only the rounds, and reads each other table when it is first used."""

    @classmethod
    def of(cls, trace: Trace) -> "_LazyTrace":
        lazy = object.__new__(cls)
        for name, value in vars(trace).items():
            if name == "rounds" or name not in TABLES:
                vars(lazy)[name] = value
        return lazy

    def __getattr__(self, table: str) -> pd.DataFrame:
        if table not in TABLES:
            raise AttributeError(table)
        frame = as_frame(self._read_again({table: None})[table])
        vars(self)[table] = frame
        return frame


def read_trace(path: str | os.PathLike[str]) -> Trace:
    """Return the trace of one run, also while that is still going.

    Args:
        path: The run's folder, or its `trace.h5`.

    Examples:
        >>> _ = mpifed.run({"rounds": 3}, out="runs/three")
        >>> mpifed.read_trace("runs/three").rounds["round"].tolist()
        [0, 1, 2, 3]
    """
    header, tables = read_columns(Path(path), dict.fromkeys(TABLES))
    frames = {name: as_frame(columns) for name, columns in tables.items()}
    place = Path(path).absolute()
    file = place / TRACE if place.is_dir() else place
    return Trace(header.status, header.config, header.launches, **frames, _file=file)


def trace_on_all_ranks(folder: Path, world: World) -> Trace:
    """Read a trace on rank 0, and send it to the others. All ranks call it together.

    Of a large trace the others get only the rounds, if they can read the rest themselves.
    """
    with world.together():
        trace = read_trace(folder) if world.rank == 0 else None
    all_ranks_see_it = not world.any(not (folder / TRACE).exists())
    if trace is None:
        return cast(Trace, world.broadcast(None))
    is_large = world.size > 1 and _approximate_bytes(trace) > _MOST_BYTES_SENT
    world.broadcast(_LazyTrace.of(trace) if is_large and all_ranks_see_it else trace)
    return trace


def _approximate_bytes(trace: Trace) -> int:
    label_counts = len(trace.clients) * len(trace.clients.label_counts[0])
    values = trace.updates.size + trace.timings.size + trace.clients.size + label_counts
    return int(8 * values)
