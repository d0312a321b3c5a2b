"""All that lasts between rounds, besides the clients' own state. A checkpoint is this record."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from mpifed.models.model import Buffers, Model, Weights
from mpifed.ragged import Array
from mpifed.rounds.problem import Problem
from mpifed.schedule.jobs import Moment


@dataclass(frozen=True)
class State:
    moment: Moment
    weights: Weights
    server: Mapping[str, Tensor]
    optimizer: Mapping[str, Tensor] = field(default_factory=dict)
    older: Mapping[int, Weights] = field(default_factory=dict)
    """The models that clients still train from, by the round in which they started."""

    @classmethod
    def initial(cls, problem: Problem) -> "State":
        zeros = {name: torch.zeros_like(problem.initial.parameters) for name in problem.algorithm.server_state}
        return cls(Moment(), problem.initial, zeros)

    def downloaded_in(self, round_number: int) -> Weights:
        return self.older.get(round_number, self.weights)

    def to_arrays(self, model: Model) -> dict[str, Array]:
        """By their paths in the checkpoint."""
        tensors = {f"model/{key}": value for key, value in model.state_dict(self.weights).items()}
        tensors |= {f"server/{name}": value for name, value in self.server.items()}
        tensors |= {f"optimizer/{name}": value for name, value in self.optimizer.items()}
        tensors |= _buffer_entries("buffers", self.weights.buffers)  # the state dict may omit some
        for started, weights in self.older.items():
            tensors[f"older/{started}/parameters"] = weights.parameters
            tensors |= _buffer_entries(f"older/{started}", weights.buffers)
        return {path: tensor.detach().cpu().numpy() for path, tensor in tensors.items()}

    @classmethod
    def from_arrays(cls, moment: Moment, arrays: Mapping[str, Array], model: Model) -> "State":
        def group(name: str) -> dict[str, Tensor]:
            paths = (path for path in arrays if path.startswith(f"{name}/"))
            return {path[len(name) + 1 :]: torch.tensor(arrays[path], device=model.device) for path in paths}

        def buffers(name: str) -> Buffers:
            found = group(name)
            return Buffers(found["real"], found["whole"])

        model.bind(model.weights().parameters)  # loading writes in place, so give it a copy
        model.module.load_state_dict(group("model"), strict=False)
        older = {
            int(path.partition("/")[0]): Weights(values, buffers(f"older/{path.partition('/')[0]}"))
            for path, values in group("older").items()
            if path.endswith("/parameters")
        }
        weights = Weights(model.weights().parameters, buffers("buffers"))
        return cls(moment, weights, group("server"), group("optimizer"), older)


def _buffer_entries(group: str, buffers: Buffers) -> dict[str, Tensor]:
    return {f"{group}/real": buffers.real, f"{group}/whole": buffers.whole}
