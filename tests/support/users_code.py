"""Models, data, losses and algorithms as users would write them."""

import ctypes
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import mpifed


def blobs(shape=(5,), sizes=(9, 14, 1, 23, 8), classes=3, scale=1.0, test_shift=0):
    """Clients of awkward sizes. `test_shift` changes the test labels and nothing else."""
    random = np.random.default_rng(0)
    centres, made = random.normal(size=(classes, *shape)), {}
    for suffix, counts in (("", sizes), ("_test", [4] * len(sizes))):
        y = random.integers(classes, size=sum(counts))
        made[f"x{suffix}"] = scale * (centres[y] + random.normal(size=(len(y), *shape)))
        made[f"y{suffix}"] = (y + test_shift * bool(suffix)) % classes
        made[f"client{suffix}"] = np.repeat(np.arange(len(counts)), counts)
    return made


def terminated():
    signal.raise_signal(signal.SIGTERM)


def tokens():
    made = blobs(shape=(6,))
    return made | {name: np.abs(3 * made[name]).astype(np.int32) % 11 for name in ("x", "x_test")}


def line(targets=1):
    made = blobs()
    slope = np.arange(5.0 * targets).reshape(5, targets) / 5
    return made | {f"y{end}": (made[f"x{end}"] @ slope + 0.5).squeeze() for end in ("", "_test")}


def batch_norm(input_shape, outputs):
    return nn.Sequential(nn.Linear(input_shape[0], 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, outputs))


def norm_first(input_shape, outputs):
    return nn.Sequential(nn.BatchNorm1d(5), nn.BatchNorm1d(5, track_running_stats=False), nn.Linear(5, outputs))


def group_norm(input_shape, outputs):
    return nn.Sequential(nn.Linear(5, 6), nn.GroupNorm(2, 6), nn.SiLU(), nn.Linear(6, outputs))


def dropout(input_shape, outputs):
    return nn.Sequential(nn.Dropout(0.1), nn.Linear(5, 7), nn.Tanh(), nn.Dropout(0.3), nn.Linear(7, outputs))


def every_layer(input_shape, outputs):
    """That the compiled engine has."""
    images = nn.Sequential(
        nn.Conv2d(input_shape[0], 5, 3, stride=(1, 2), padding=1), nn.LeakyReLU(), nn.MaxPool2d(3, 2, 1),
        nn.Dropout(0.2), nn.Conv2d(5, 19, 2), nn.Tanh(), nn.Flatten(),
    )  # fmt: skip
    width = images(torch.zeros(1, *input_shape)).numel()
    return nn.Sequential(
        images, nn.Linear(width, 37), nn.ReLU(), nn.Dropout(), nn.Linear(37, outputs), nn.LogSoftmax(1)
    )


class Recurrent(nn.Module):
    def __init__(self, input_shape, outputs):
        super().__init__()
        self.embed, self.lstm, self.head = nn.Embedding(11, 4), nn.LSTM(4, 5, batch_first=True), nn.Linear(5, outputs)

    def forward(self, x):
        return self.head(self.lstm(self.embed(x))[0][:, -1])


class Awkward(nn.Module):
    """Tied, frozen and unused parameters, and buffers of every type."""

    def __init__(self, input_shape, outputs):
        super().__init__()
        self.frozen = nn.Linear(5, 5).requires_grad_(False)
        self.first, self.second, self.unused, self.head = (nn.Linear(5, size) for size in (5, 5, 2, outputs))
        self.second.weight = self.first.weight
        self.register_buffer("calls", torch.zeros((), dtype=torch.int32))
        self.register_buffer("seen", torch.zeros(2, 2, dtype=torch.bool))
        self.register_buffer("mask", torch.tensor([0.1, -torch.inf, torch.finfo(torch.float32).min]))
        self.register_buffer("drift", torch.zeros(5), persistent=False)

    def forward(self, x):
        if self.training:
            self.calls = self.calls + 1
            self.seen[0, 1] = True
            self.drift = 0.9 * self.drift + 0.1 * x.mean(0)
        return self.head(self.second(self.first(self.frozen(x - self.drift)).tanh()))


class Troubled(nn.Linear):
    """Crashes on one rank, or dawdles while a file exists, once the run is under way."""

    def __init__(self, input_shape, outputs, crash_on_rank=None, slow_while=None):
        super().__init__(input_shape[0], outputs)
        self.crash_on_rank, self.slow_while = crash_on_rank, slow_while
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        self.calls += 1
        rank = int(os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK", 0)))
        if rank == self.crash_on_rank and self.calls > 10:
            raise ZeroDivisionError("a bug in the model")
        if self.slow_while and self.training and Path(self.slow_while).exists():
            Path(f"{self.slow_while}.{rank}").write_text(str(os.getpid()))
            time.sleep(0.2)
        return super().forward(x)


def smoothed(outputs, targets):
    return functional.cross_entropy(outputs, targets, label_smoothing=0.2)


def samples_seen(outputs, targets):
    return len(outputs)


class Remembering(mpifed.Algorithm):
    """Uses every part of the interface."""

    client_state, server_state = ("last", "visits"), ("total",)

    def __init__(self, carry):
        self.carry = carry

    def coefficients(self, cohort):
        return cohort.weights / cohort.steps

    def train(self, block):
        delta = block.descend() - block.start + self.carry * block.state("last")
        state = {"last": delta, "visits": block.state("visits", default=0 * block.steps[:, 0]) + 1}
        return mpifed.Update(delta / state["visits"][:, None], state, sums={"total": block.shares * delta})

    def finish(self, update, server):
        server["total"] = server["total"] / 2
        return update + server["total"]


class Noisy(mpifed.Algorithm):
    def train(self, block):
        return mpifed.Update(block.descend() - block.start + 0.01 * torch.randn_like(block.start))

    def finish(self, update, server):
        return update + 0.01 * torch.randn_like(update)


class Constrained(nn.Linear):
    """Renormalizes its own weights, in place or by replacing them."""

    def __init__(self, input_shape, outputs, in_place=True):
        super().__init__(input_shape[0], outputs)
        self.in_place = in_place

    def forward(self, x):
        if self.in_place:
            self.weight.data.renorm_(2, 0, 0.1)
        else:
            self.weight.data = self.weight.data.renorm(2, 0, 0.1)
        return super().forward(x)


class Rounding:
    def upload_bytes(self, size, value_bytes):
        return size

    def compress(self, vector, random):
        return np.floor(100 * vector + torch.rand(len(vector)).numpy()) / 100


class RandomHalf:
    def combine(self, updates):
        weights = torch.rand(len(updates)).numpy() / (1 + updates.distances_to(updates.previous))
        noise = updates.by_coordinate(lambda rows: 1e-3 * torch.rand(rows.shape[1]).numpy())
        return updates.weighted_sum(weights / weights.sum()) + noise


class LeastSeen:
    def select(self, choice):
        seen = (choice.memory["seen"] if choice.round > 1 else 0 * choice.samples)[choice.online]
        return choice.online[np.lexsort((-choice.losses(choice.online), seen))[: choice.random.randint(1, 4)]]

    def remember(self, memory, results):
        memory.setdefault("seen", 0 * results.samples)[results.clients] += 1


def _with_targets(make, **options):
    """`blobs` with the inputs and targets that `make(random, x, y)` gives."""
    random, data = np.random.default_rng(1), blobs(**options)
    for suffix in ("", "_test"):
        data[f"x{suffix}"], data[f"y{suffix}"] = make(random, data[f"x{suffix}"], data[f"y{suffix}"])
    return data


def flags():
    return _with_targets(lambda random, x, y: (x, x[:, :4] > 0))


def masks():
    def make(random, x, y):
        return x, np.where(random.random(x[:, 0].shape) < 0.2, -100, (x > 0).sum(1))

    return _with_targets(make, shape=(2, 4, 3))


def noisy_copies():
    return _with_targets(lambda random, x, y: (x + random.normal(size=x.shape), x), shape=(2, 4, 3))


def sentences():
    def make(random, x, y):
        rows = [random.integers(1, 11, size=10 - number % 9).tolist() for number in range(len(y))]
        return [row[:-1] for row in rows], [row[1:] for row in rows]

    return _with_targets(make)


def named_inputs():
    def make(random, x, y):
        return {
            "ids": [random.integers(1, 9, size=4 - number % 4).tolist() for number in range(len(y))],
            "amounts": x,
        }, y

    return _with_targets(make)


def gpt2_sized(count):
    rows = np.random.default_rng(0).integers(50_257, size=(count, 33))
    rows[0, -1] = 50_256
    return {"x": rows[:2, :-1], "y": rows[:2, 1:], "x_test": rows[:, :-1], "y_test": rows[:, 1:]}


def by_pixel(input_shape, outputs):
    channels = input_shape[0] if outputs == np.prod(input_shape) else outputs
    return nn.Conv2d(input_shape[0], channels, 3, padding=1)


class NextToken(nn.Module):
    def __init__(self, input_shape, outputs, vocabulary=None):
        super().__init__()
        self.embedding, self.head = nn.Embedding(vocabulary or outputs, 4), nn.Linear(4, outputs)

    def forward(self, ids):
        return SimpleNamespace(logits=self.head(self.embedding(ids).cumsum(1).tanh()))


class TwoInputs(nn.Module):
    def __init__(self, input_shape, outputs):
        super().__init__()
        self.bag, self.head = nn.Embedding(9, outputs), nn.Linear(input_shape["amounts"][0], outputs)

    def forward(self, ids, amounts):
        return self.bag(ids).sum(1) + self.head(amounts)


def by_token(outputs, targets):
    return functional.cross_entropy(outputs.transpose(1, 2), targets, ignore_index=-100)


def count_right(outputs, targets):
    return (outputs.argmax(2) == targets).sum(), (targets >= 0).sum()


def share_right(outputs, targets):
    return torch.div(*count_right(outputs, targets))


class Contrasting(mpifed.Algorithm):
    """Uses every member of a block that is for methods with losses of their own."""

    client_state, records = ("previous",), ("drift", "round")
    extra_steps = 2

    def train(self, block):
        previous = block.state("previous", default=block.start)

        def loss(y, batch):
            outputs, inner = batch.forward(y, layer="1")
            before = batch.forward(previous[batch.row], layer="1")[1]
            return batch.loss(outputs) + 0.3 * (inner - before).square().mean()

        y = block.descend(loss=loss)
        y = block.descend(y + 0.01 * block.noise(), only=block.mask("*.bias"), steps=2)
        drift = block.named(y - block.start)["0.weight"].flatten(1).norm(dim=1)
        return mpifed.Update(
            y - block.start, {"previous": y}, records={"drift": drift, "round": 0 * drift + block.round}
        )


class Greedy(mpifed.Algorithm):
    def train(self, block):
        return mpifed.Update(block.start.new_empty(2**55))


class Hanging(mpifed.Algorithm):
    """In round 2, rank 1 waits for ever in native code, where Python hears no signal."""

    def train(self, block):
        if block.round == 2 and "1" in (os.environ.get("PMI_RANK"), os.environ.get("OMPI_COMM_WORLD_RANK")):
            Path("stuck").write_text(str(os.getpid()))
            mutex, library = ctypes.create_string_buffer(64), ctypes.CDLL(None)
            while True:
                library.pthread_mutex_lock(mutex)
        return super().train(block)
