"""All that lasts between rounds, besides the clients' own state. A checkpoint is this record."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from mpifed.models.layout import Role
from mpifed.models.model import Buffers, Model, Weights
from mpifed.ragged import Array
from mpifed.rounds.setup import Setup
from mpifed.schedule.jobs import JOB, ClockState
from mpifed.schedule.selectors import History
from mpifed.storage.checkpoint import Checkpoint


@dataclass(frozen=True)
class State:
    clock: ClockState
    weights: Weights
    server: Mapping[str, Tensor]
    optimizer: Mapping[str, Tensor] = field(default_factory=dict)
    older: Mapping[int, Weights] = field(default_factory=dict)
    """The models that clients still train from, by the round in which they started."""
    history: History = field(default_factory=dict)
    older_server: Mapping[int, Mapping[str, Tensor]] = field(default_factory=dict)
    """The algorithm's server vectors that were downloaded with those models."""

    @classmethod
    def initial(cls, setup: Setup) -> "State":
        server: dict[str, Tensor] = {}
        for part in setup.parts:
            server |= part.initial_server_state(setup.initial.parameters)
        return cls(ClockState(), setup.initial, server)

    def downloaded_in(self, round_number: int) -> Weights:
        return self.older.get(round_number, self.weights)

    def server_downloaded_in(self, round_number: int) -> Mapping[str, Tensor]:
        """The algorithm's vectors. Other parts have a dot in their names, and their state stays on the server."""
        server = self.older_server.get(round_number, self.server)
        return {name: vector for name, vector in server.items() if "." not in name}

    def to_arrays(self, model: Model) -> dict[str, Array]:
        """By their paths in the checkpoint."""
        groups = {"server": self.server, "optimizer": self.optimizer}
        for started, weights in self.older.items():
            groups[f"older/{started}"] = {"parameters": weights.parameters, **weights.buffers._asdict()}
            groups[f"older_server/{started}"] = self.older_server[started]
        arrays = model_arrays(self.weights, model) | _as_arrays(groups)
        history = {f"history/{name}": values for name, values in self.history.items()}
        return arrays | history | {"in_flight": self.clock.in_flight, "resting": self.clock.resting}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, setup: Setup) -> "State":
        """What the checkpoint's release did not have yet starts as it does in a new run."""

        def group(name: str) -> dict[str, Tensor]:
            return _tensors(checkpoint, name, setup.model)

        def older(started: int) -> Weights:
            tensors = group(f"older/{started}")
            return Weights(tensors.pop("parameters"), Buffers(**tensors))

        server = {**cls.initial(setup).server, **group("server")}

        def older_server(started: int) -> dict[str, Tensor]:
            # A checkpoint of an earlier release has only the latest vectors.
            latest = {name: server[name] for name in setup.runner.summed}
            return latest | group(f"older_server/{started}")

        in_flight = _as_jobs(checkpoint.arrays["in_flight"])
        downloads = set(in_flight["started"].tolist())
        resting = checkpoint.arrays.get("resting", ClockState().resting)
        return cls(
            ClockState(checkpoint.round, float(checkpoint.attributes["sim_time"]), in_flight, resting),
            weights_in(checkpoint, setup.model),
            server,
            group("optimizer"),
            {started: older(started) for started in downloads},
            checkpoint.group("history"),
            {started: older_server(started) for started in downloads},
        )


def model_arrays(weights: Weights, model: Model, prefix: str = "") -> dict[str, Array]:
    """The buffers stand apart too, since the state dict may omit some."""
    tensors = model.tensors(weights, Role.SHARED)
    return _as_arrays({f"{prefix}model": tensors, f"{prefix}buffers": weights.buffers._asdict()})


def weights_in(checkpoint: Checkpoint, model: Model, prefix: str = "") -> Weights:
    tensors, buffers = (_tensors(checkpoint, prefix + name, model) for name in ("model", "buffers"))
    return Weights(model.parameters_from(tensors), Buffers(**buffers))


def _as_arrays(groups: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Array]:
    return {f"{group}/{name}": own.detach().cpu().numpy() for group in groups for name, own in groups[group].items()}


def _tensors(checkpoint: Checkpoint, group: str, model: Model) -> dict[str, Tensor]:
    return {key: torch.tensor(values, device=model.device) for key, values in checkpoint.group(group).items()}


def _as_jobs(stored: Array) -> Array:
    """By the fields' names, since NumPy's own cast goes by position."""
    jobs = np.zeros(len(stored), JOB)
    for name in stored.dtype.names or ():
        jobs[name] = stored[name]
    return jobs
