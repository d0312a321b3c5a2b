"""Models that keep something from one batch to the next, or act on what they know of the batch."""

from collections import deque
from itertools import count
from types import SimpleNamespace

import torch
from torch import nn

CALLS = [0]
SEEN = []


class Centring(nn.Linear):
    """Keeps a moving mean of its inputs, in a buffer or in a frozen parameter."""

    def __init__(self, shape, outputs, holder="parameter", write="data", from_call=0):
        super().__init__(shape[0], outputs)
        self.write, self.from_call = write, from_call
        self.register_buffer("calls", torch.tensor(0))
        if holder == "parameter":
            self.centre = nn.Parameter(torch.zeros(shape), requires_grad=False)
        else:
            self.register_buffer("centre", torch.zeros(shape), persistent=holder == "buffer")

    def forward(self, x):
        self.calls += self.training
        if (self.training or self.write == "always") and self.calls >= self.from_call:
            moved = 0.5 * self.centre + 0.5 * x.mean(0)
            if self.write == "rebind":
                self.centre.data = moved
            elif self.write == "replace":
                self.centre = nn.Parameter(moved, requires_grad=False)
            else:
                self.centre.data.copy_(moved)
        return super().forward(x - self.centre)


class Teaching(nn.Module):
    """The teacher is a moving average of the student. The two start alike, so a first step does not move it."""

    def __init__(self, shape, outputs):
        super().__init__()
        self.student = nn.Linear(shape[0], outputs)
        self.teacher = nn.Linear(shape[0], outputs).requires_grad_(False)
        self.teacher.load_state_dict(self.student.state_dict())

    def forward(self, x):
        if not self.training:
            return self.teacher(x)
        for old, new in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            old.data.lerp_(new.data, 0.5)
        return self.student(x)


class Carrying(nn.Linear):
    def __init__(self, shape, outputs, how):
        super().__init__(shape[0], outputs)
        self.how, self.memory, self.generator = how, None, torch.Generator().manual_seed(0)

    def forward(self, x):
        earlier = 0 if self.memory is None else self.memory
        if self.training:
            match self.how:
                case "a counter":
                    self.memory = earlier + 1
                case "the last batch" | "a mean for evaluation":
                    self.memory = x.mean()
                case "the first batch":
                    earlier = self.memory = x.mean() if self.memory is None else self.memory
                case "its own generator":
                    earlier = torch.rand((), generator=self.generator)
                case "a global":
                    earlier = CALLS[0] = CALLS[0] + 1
        return super().forward(x + (0 if self.training and self.how == "a mean for evaluation" else earlier))


class Late(nn.Linear):
    """Counts its calls in several ways, and acts on one of them only after a short trial has ended."""

    def __init__(self, shape, outputs, reads=None):
        super().__init__(shape[0], outputs)
        self.reads, self.number, self.items, self.tensor = reads, 0, {"seen": deque()}, torch.zeros(())
        self.record, self.average, self.log = SimpleNamespace(calls=0), 0.0, []

    def forward(self, x):
        self.number += 1
        self.items["seen"].append(len(x))
        self.tensor += torch.ones((), dtype=self.tensor.dtype)
        self.record.calls += 1
        self.average = 0.999 * self.average + 0.001 * x.abs().mean().item()
        self.log.append(x.detach())
        if len(self.log) > 100:
            self.log.pop(0)
        self.last_inputs = x
        is_late = {
            None: lambda: False,
            "number": lambda: self.number % 50 == 0,
            "items": lambda: len(self.items["seen"]) > 50,
            "tensor": lambda: self.tensor > 50,
            "record": lambda: self.record.calls in {50, 80},
            "average": lambda: self.average > 0.5,
        }[self.reads]()
        return super().forward(self.last_inputs) * (-1 if is_late else 1)


class CountingLoss(nn.Module):
    """Its buffer counts its calls, and changes the loss after the `patience`."""

    def __init__(self, patience):
        super().__init__()
        self.patience = patience
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, outputs, targets):
        self.calls += 1
        return nn.functional.cross_entropy(outputs, targets) * (self.calls if self.calls > self.patience else 1)


class RandomFeatures(nn.Linear):
    """Projects its inputs by a fixed random matrix. `example` is random too, and plays no part."""

    def __init__(self, shape, outputs, holder):
        super().__init__(4, outputs)
        self.holder, self.example = holder, torch.randn(shape)
        matrix = torch.randn(shape[0], 4)
        match holder:
            case "buffer" | "unsaved buffer":
                self.register_buffer("matrix", matrix, persistent=holder == "buffer")
            case "constant":
                self.matrix = torch.eye(shape[0], 4)
            case "list":
                self.matrix = matrix.tolist()
            case "unregistered layer":
                self.matrix = [nn.Linear(shape[0], 4).requires_grad_(False)]
            case "first call":
                self.matrix = None
            case _:
                self.matrix = matrix

    def forward(self, x):
        if self.matrix is None:
            self.matrix = torch.randn(x.shape[1], 4)
        matrix = self.matrix[0].weight.T if self.holder == "unregistered layer" else torch.as_tensor(self.matrix)
        return super().forward(x @ matrix)


class SavingFeatures(RandomFeatures):
    def get_extra_state(self):
        return {"matrix": self.matrix}

    def set_extra_state(self, state):
        self.matrix = state["matrix"]


class Caching(nn.Linear):
    """Evaluation keeps a copy of the weights, and never drops it."""

    cached = None

    def forward(self, x):
        if self.training:
            return super().forward(x)
        if self.cached is None:
            self.cached = self.weight.clone()
        return nn.functional.linear(x, self.cached, self.bias)


class StartingFromData(nn.Linear):
    """Its first batch sets its bias."""

    is_ready = False

    def forward(self, x):
        if not self.is_ready:
            self.bias.data.fill_(x.mean())
            self.is_ready = True
        return super().forward(x)


class DrawingOnce(nn.Linear):
    """Its first call draws a gain for each input. `SEEN` collects the gains in use."""

    gains = None

    def forward(self, x):
        if self.gains is None:
            self.gains = torch.randn(x.shape[1])
        SEEN.append(tuple(self.gains.tolist()))
        return super().forward(x * self.gains)


class FrozenNorm(nn.Sequential):
    """Its `train` returns nothing."""

    def __init__(self, shape, outputs):
        super().__init__(nn.Linear(shape[0], 4), nn.BatchNorm1d(4), nn.Linear(4, outputs))

    def train(self, mode=True):
        super().train(mode)
        self[1].eval()


class Branching(nn.Module):
    def __init__(self, when):
        super().__init__()
        self.first, self.second, self.when = nn.Linear(5, 4), nn.Linear(4, 3), when

    def forward(self, x):
        hidden = self.first(x.view(x.size(0), -1).contiguous())
        return self.second(hidden.tanh() if self.when(self, x) else hidden.relu())


class HalfFrozen(nn.Module):
    """Its BatchNorm stays in evaluation mode, and its dropout arrives in it, as a pretrained backbone does."""

    def __init__(self, shape, outputs):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(shape[0], 4), nn.Dropout(0.3)).eval()
        self.norm, self.head = nn.BatchNorm1d(4), nn.Linear(4, outputs)

    def train(self, mode=True):
        super().train(mode)
        self.norm.eval()

    def forward(self, x):
        return self.head(self.norm(self.backbone(x)))


def with_a_new_head(shape, outputs):
    """It arrives in evaluation mode, but its head does not."""
    return nn.Sequential(nn.Linear(shape[0], 4)).eval().extend([nn.Dropout(0.5), nn.Linear(4, outputs)])


class Folding(nn.Linear):
    """Its `train` prepares the weights for evaluation."""

    def train(self, mode=True):
        super().train(mode)
        self.folded = None if mode else self.weight.detach().clone()

    def forward(self, x):
        return nn.functional.linear(x, self.weight if self.training else self.folded, self.bias)


class SettingUp(nn.Module):
    """Its first batch shapes a lazy layer, and gives it a centre: that batch's mean, or else zeros. It keeps a log."""

    def __init__(self, shape, outputs, holder, from_data):
        super().__init__()
        self.layer = nn.LazyLinear(outputs)
        self.holder = holder
        self.from_data = from_data
        self.is_ready = False
        if holder in ("buffer", "empty buffer"):
            self.register_buffer("centre", None if holder == "buffer" else torch.zeros(0))

    def forward(self, x):
        self.last_inputs = x
        if not self.is_ready:
            centre = x.mean(0) if self.from_data else torch.zeros(x.shape[1])
            self.centre = nn.Parameter(centre) if self.holder == "parameter" else centre
            self.is_ready = True
        return self.layer(x - self.centre)


class Ticking(nn.Linear):
    """Counts its calls where no attribute's value shows it. If it `acts` on the count, it does so after any trial."""

    calls = 0

    def __init__(self, shape, outputs, holder, acts):
        super().__init__(shape[0], outputs)
        self.holder = holder
        self.acts = acts
        self.ticks = count() if holder == "ticks" else None
        Ticking.calls = 0

    def forward(self, x):
        if self.holder == "ticks":
            calls = next(self.ticks)
        else:
            calls = Ticking.calls = Ticking.calls + 1
        return super().forward(x) * (-1 if self.acts and calls > 60 else 1)


class CentringForAll(nn.Linear):
    """Its first batch gives the whole class a centre."""

    centre = None

    def __init__(self, shape, outputs):
        super().__init__(shape[0], outputs)

    def forward(self, x):
        if CentringForAll.centre is None:
            CentringForAll.centre = x.mean(0)
        return super().forward(x - self.centre)
