"""All that lasts between rounds, besides the clients' own state. A checkpoint is this record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from mpifed.models.layout import Role
from mpifed.models.model import Buffers, Model, Weights
from mpifed.ragged import Array
from mpifed.rounds.setup import Setup
from mpifed.schedule.jobs import ClockState, History
from mpifed.storage.checkpoint import Checkpoint

Tensors = Mapping[str, Tensor]


class Version(NamedTuple):
    """What the jobs that start in one round download."""

    models: tuple[Weights, ...]
    """Each node's model."""
    server: Tensors
    """The algorithm's server vectors."""


@dataclass(frozen=True)
class State:
    """The run after a round. It is never changed, so a round that fails leaves nothing half done."""

    clock: ClockState
    models: tuple[Weights, ...]
    """The current model of each node of the topology."""
    optimizers: tuple[Tensors, ...]
    """The state of each node's server optimizer."""
    server: Tensors
    """What the parts keep on the server, by name."""
    older: Mapping[int, Version] = field(default_factory=dict)
    """The versions that jobs in flight have downloaded, by the round in which they started."""
    history: History = field(default_factory=dict)
    """What the selector of clients remembers."""

    @classmethod
    def initial(cls, setup: Setup) -> "State":
        """Return the state before round 1."""
        server: dict[str, Tensor] = {}
        for part in setup.parts:
            server |= part.initial_server_state(setup.initial.parameters)
        models = setup.topology.initial_models(setup.initial)
        return cls(ClockState(), models, optimizers=({},) * len(models), server=server)

    @property
    def weights(self) -> Weights:
        """The global model."""
        return self.models[0]

    def version(self, started: int) -> Version:
        """Return what the jobs that start in that round download: an older version, or else the current one."""
        if started in self.older:
            return self.older[started]
        # A name with a dot never leaves the server, as the state of a stage or an aggregator does not.
        vectors = {name: vector for name, vector in self.server.items() if "." not in name}
        return Version(self.models, vectors)

    def to_arrays(self, model: Model) -> dict[str, Array]:
        """Return the state's arrays, by their paths in a checkpoint."""
        arrays = _as_arrays("server", self.server) | models_as_arrays(self.models, model)
        for node, optimizer in enumerate(self.optimizers):
            arrays |= _as_arrays(f"{_node_prefix(node)}optimizer", optimizer)
        for started, version in self.older.items():
            arrays |= _version_arrays(version, started)
        arrays |= {f"history/{name}": values for name, values in self.history.items()}
        if len(self.clock.normalizers):
            arrays["normalizers"] = self.clock.normalizers
        return arrays | {"in_flight": self.clock.in_flight, "resting": self.clock.resting}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, setup: Setup) -> "State":
        """Return the state that a checkpoint holds. What its release did not have yet starts as in a new run."""
        model = setup.model
        prefixes = [_node_prefix(node) for node in range(setup.topology.nodes)]
        clock = _clock_in(checkpoint, setup)
        server = {**cls.initial(setup).server, **_tensors_in(checkpoint, "server", model)}
        versions_in_use = set(clock.in_flight["started"].tolist())
        return cls(
            clock=clock,
            models=models_in(checkpoint, setup),
            optimizers=tuple(_tensors_in(checkpoint, f"{prefix}optimizer", model) for prefix in prefixes),
            server=server,
            older={started: _version_in(checkpoint, started, setup, server) for started in versions_in_use},
            history=checkpoint.group("history"),
        )


def models_as_arrays(models: Sequence[Weights], model: Model, prefix: str = "") -> dict[str, Array]:
    """Return the nodes' models by their paths. The buffers also stand apart, since a state dict may omit some."""
    arrays: dict[str, Array] = {}
    for node, weights in enumerate(models):
        place = prefix + _node_prefix(node)
        arrays |= _as_arrays(f"{place}model", model.tensors(weights, Role.SHARED))
        arrays |= _as_arrays(f"{place}buffers", weights.buffers._asdict())
    return arrays


def models_in(checkpoint: Checkpoint, setup: Setup, prefix: str = "") -> tuple[Weights, ...]:
    """Return the models that `models_as_arrays` has stored under that prefix."""
    nodes = range(setup.topology.nodes)
    return tuple(weights_in(checkpoint, setup.model, prefix + _node_prefix(node)) for node in nodes)


def server_as_arrays(server: Tensors, prefix: str) -> dict[str, Array]:
    """Return what the parts keep on the server, by its paths under that prefix."""
    return _as_arrays(f"{prefix}server", server)


def server_in(checkpoint: Checkpoint, model: Model, prefix: str) -> dict[str, Tensor]:
    """Return what `server_as_arrays` has stored under that prefix."""
    return _tensors_in(checkpoint, f"{prefix}server", model)


def weights_in(checkpoint: Checkpoint, model: Model, prefix: str = "") -> Weights:
    """Return the model that is stored under that prefix."""
    state_dict = _tensors_in(checkpoint, f"{prefix}model", model)
    buffers = _tensors_in(checkpoint, f"{prefix}buffers", model)
    floats = buffers["floats"].to(model.dtype)  # A saved model may be scored in another precision.
    return Weights(model.parameters_from(state_dict), Buffers(floats, buffers["integers"]))


def _node_prefix(node: int) -> str:
    """Return where a checkpoint holds a node's arrays. The global model's are at its top."""
    return f"nodes/{node}/" if node else ""


def _version_arrays(version: Version, started: int) -> dict[str, Array]:
    (weights,) = version.models  # only the star has jobs in flight
    vectors = {"parameters": weights.parameters, **weights.buffers._asdict()}
    return _as_arrays(f"older_server/{started}", version.server) | _as_arrays(f"older/{started}", vectors)


def _version_in(checkpoint: Checkpoint, started: int, setup: Setup, latest_server: Tensors) -> Version:
    vectors = _tensors_in(checkpoint, f"older/{started}", setup.model)
    parameters = vectors.pop("parameters")
    weights = Weights(parameters, Buffers(**vectors))
    # A checkpoint of an earlier release has only the latest server vectors.
    server = {name: latest_server[name] for name in setup.runner.downloaded}
    server |= _tensors_in(checkpoint, f"older_server/{started}", setup.model)
    return Version((weights,), server)


def _clock_in(checkpoint: Checkpoint, setup: Setup) -> ClockState:
    return ClockState(
        round=checkpoint.round,
        time=float(checkpoint.attributes["sim_time"]),
        in_flight=setup.policy.workload.restored(checkpoint.arrays["in_flight"]),
        resting=checkpoint.arrays.get("resting", ClockState().resting),
        normalizers=checkpoint.arrays.get("normalizers", ClockState().normalizers),
    )


def _as_arrays(group: str, tensors: Tensors) -> dict[str, Array]:
    return {f"{group}/{name}": tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def _tensors_in(checkpoint: Checkpoint, group: str, model: Model) -> dict[str, Tensor]:
    return {name: torch.tensor(values, device=model.device) for name, values in checkpoint.group(group).items()}
