"""HeteroFL, FedRolex and Federated Dropout written plainly: each job builds its small network and copies values in.

The networks take their widths as arguments, and a table says which axes their tensors have. Nothing is traced.
"""

import math
from collections import defaultdict

import numpy as np
import torch
from reference import Reference
from torch import nn
from torch.nn.utils import parameters_to_vector

from mpifed.randomness import Purpose, derive


class Narrowable(nn.Module):
    """`scale` is the width that the scaler divides by, and `has` flags the classes whose logits count."""

    scale = 1.0
    has = None

    def scaled(self, x):
        return x if self.scale == 1 or not self.training else x / self.scale

    def masked(self, logits):
        return logits if self.has is None else logits.masked_fill(~self.has, 0)


class PlainMlp(Narrowable):
    SIZES = (7, 6)

    def __init__(self, sizes=SIZES):
        super().__init__()
        self.first = nn.Linear(5, sizes[0])
        self.second = nn.Linear(*sizes)
        self.head = nn.Linear(sizes[1], 3)

    def forward(self, x):
        x = self.scaled(self.first(x)).relu()
        return self.masked(self.head(self.scaled(self.second(x)).tanh()))

    @staticmethod
    def places(name, held):
        """Return what a tensor keeps of its rows and of its columns."""
        rows, columns = {"first": (held[0], None), "second": (held[1], held[0]), "head": (None, held[1])}[name]
        return rows, columns


class PlainResidual(Narrowable):
    """A stem and one block on images of 2 x 4 x 4. Its head sees four pixels of each channel."""

    SIZES = (8, 16)

    def __init__(self, sizes=SIZES, norm="group"):
        super().__init__()
        outer, inner = sizes
        norms = {
            "group": lambda channels: nn.GroupNorm(2, channels),
            "batch": nn.BatchNorm2d,
            "layer": lambda channels: nn.LayerNorm((channels, 4, 4)),
        }
        self.stem = nn.Conv2d(2, outer, 3, padding=1)
        self.stem_norm = norms[norm](outer)
        self.inward = nn.Conv2d(outer, inner, 3, padding=1)
        self.inward_norm = norms[norm](inner)
        self.outward = nn.Conv2d(inner, outer, 1, bias=False)
        self.outward_norm = norms[norm](outer)
        self.head = nn.Linear(4 * outer, 3)

    def forward(self, x):
        x = self.stem_norm(self.scaled(self.stem(x))).relu()
        inner = self.inward_norm(self.scaled(self.inward(x))).relu()
        x = (x + self.outward_norm(self.scaled(self.outward(inner)))).relu()
        return self.masked(self.head(nn.functional.avg_pool2d(x, 2).flatten(1)))

    @staticmethod
    def places(name, held):
        outer, inner = held
        pixels = np.array([4 * channel + pixel for channel in outer for pixel in range(4)])
        layers = {"stem": (outer, None), "inward": (inner, outer), "outward": (outer, inner), "head": (None, pixels)}
        rows, columns = layers[name.removesuffix("_norm")]
        return rows, None if name.endswith("_norm") else columns


def held_channels(kind, sizes, width, started=1, key=0):
    held = []
    for axis, size in enumerate(sizes):
        count = math.ceil(width * size)
        chosen = {
            "heterofl": range(count),
            "fedrolex": [(started - 1 + j) % size for j in range(count)],
            "dropout": sorted(range(size), key=lambda channel: derive(key, Purpose.CHANNELS, axis, channel))[:count],
        }[kind]
        held.append(np.array(sorted(chosen)))
    return held


def flags_of(whole, held):
    """Return, for each entry of the state dict, flags of the values that those channels hold."""
    flags = {}
    for key, tensor in whole.state_dict().items():
        flags[key] = torch.ones(tensor.shape, dtype=torch.bool)
        for dim, places in enumerate(whole.places(key.partition(".")[0], held)[: tensor.ndim]):
            if places is not None:
                lacking = torch.tensor(np.setdiff1d(np.arange(tensor.shape[dim]), places))
                flags[key].index_fill_(dim, lacking, False)
    return flags


def small_network(build, state, flags, held):
    small = build([len(channels) for channels in held]).double()
    small.load_state_dict({key: state[key][flags[key]].view_as(like) for key, like in small.state_dict().items()})
    return small


def with_measured_statistics(network, data, batch_size):
    """One pass over each client's samples, with torch's own cumulative mean."""
    network.eval()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.reset_running_stats()
            layer.momentum = None
            layer.train()
    for client in np.unique(data["client"]):
        for batch in torch.tensor(data["x"][data["client"] == client]).split(batch_size):
            network(batch)
    return network.eval()


class SliceReference(Reference):
    """`build(sizes)` makes the network, and `module` is the whole one at its start."""

    def __init__(self, config, data, module, build):
        super().__init__(config, data, module)
        self.build = build
        self.capacity = config["capacity"]
        self.state = self.module.state_dict()
        self.trained = [name for name, _ in self.module.named_parameters()]
        self.is_personal = lambda key: f"{key.partition('.')[0]}.*" in config["model"]["personal"]
        self.own = defaultdict(lambda: {key: value for key, value in self.state.items() if self.is_personal(key)})
        self.errors = defaultdict(lambda: {key: 0 * value for key, value in self.state.items()})
        self.moments = {key: (0 * value, 0 * value) for key, value in self.state.items()}

    def job_result(self, job, key, download):
        """Return the flags of what the job counts as holding, and the whole state dict after its training."""
        held = held_channels(self.capacity["kind"], self.module.SIZES, job.capacity, job.started, key)
        flags = flags_of(self.module, held)
        start = download | self.own[job.client]
        small = small_network(self.build, start, flags, held)
        small.scale = job.capacity if self.capacity["scaler"] else 1
        if self.capacity["mask_labels"]:
            small.has = torch.tensor(np.isin(range(3), self.data["y"][self.data["client"] == job.client]))

        # The norms see x / scale, and the statistics that are sent are those of x.
        units = {"running_mean": small.scale, "running_var": small.scale**2}
        for name, buffer in small.named_buffers():
            buffer.copy_(buffer / units.get(name.rpartition(".")[2], 1))
        alone = Reference(self.config, self.data, small)
        delta = alone.train(job.client, key, alone.x, job.steps, self.rate(job.started), None)
        torch.nn.utils.vector_to_parameters(alone.x + delta, alone.module.parameters())
        ended = {}
        for name, values in alone.module.state_dict().items():
            ended[name] = start[name].clone()
            ended[name][flags[name]] = values.flatten() * units.get(name.rpartition(".")[2], 1)

        self.own[job.client] = {name: ended[name] for name in self.own[job.client]}
        if self.config["compression"]["kind"] == "sign":
            self.send_signs(job, start, ended, flags)
        if small.has is not None:
            flags["head.weight"] &= small.has[:, None]
            flags["head.bias"] &= small.has
        return flags, ended

    def send_signs(self, job, start, ended, flags):
        """With error feedback, and under FedAvg."""
        errors = self.errors[job.client]
        names = [name for name in self.trained if not self.is_personal(name)]
        wanted = {name: (ended[name] - start[name] + errors[name])[flags[name]] for name in names}
        magnitude = parameters_to_vector(wanted.values()).abs().mean()
        for name in names:
            sent = torch.where(wanted[name] < 0, -magnitude, magnitude)
            errors[name][flags[name]] = wanted[name] - sent
            ended[name][flags[name]] = start[name][flags[name]] + sent

    def replay(self, updates):
        updates = updates.assign(started=updates["round"] - updates.staleness)
        updates = updates.assign(earlier=updates.groupby(["started", "client"]).cumcount())
        models = {}
        for number, jobs in updates[updates.status == 0].groupby("round"):
            models[number] = self.state
            moves = defaultdict(float)
            holders = defaultdict(float)
            weights = self.shares[jobs.client] / self.shares[jobs.client].sum()
            for job, p, c in zip(jobs.itertuples(), weights, self.coefficients(jobs), strict=True):
                key = derive(self.config["seed"], Purpose.JOB, job.started, job.earlier, job.client)
                flags, ended = self.job_result(job, key, models[job.started])
                for name, values in ended.items():
                    moved = c * (values - models[job.started][name]) if name in self.trained else p * values
                    moves[name] += moved * flags[name]
                    holders[name] += p * flags[name].double()
            self.state = {name: self.stepped(name, moves[name], holders[name], number) for name in self.state}
        return self

    def stepped(self, name, moved, holders, number):
        old = self.state[name]
        if self.is_personal(name) or not old.is_floating_point():
            return old
        is_held = holders > 0
        mean = torch.where(is_held, moved / holders, 0)
        if name not in self.trained:
            return torch.where(is_held, mean, old)
        self.first_moment, self.second_moment = before = self.moments[name]
        step = self.server_step(mean, self.rate(number))
        after = (self.first_moment, self.second_moment)
        self.moments[name] = tuple(torch.where(is_held, new, kept) for new, kept in zip(after, before, strict=True))
        return torch.where(is_held, old + step, old)

    def at_level(self, width):
        """Return the global model's first channels, as they are scored."""
        held = held_channels("heterofl", self.module.SIZES, width)
        network = small_network(self.build, self.state, flags_of(self.module, held), held).eval()
        if self.config["model"]["static_norm"]:
            with_measured_statistics(network, self.data, self.local["batch_size"])
        return network
