"""mpifed beside a plain PyTorch loop, in turns on one device: python gpu.py [--out FILE] [WORKLOAD ...]

Both train FedAvg on the same noise, which is on the device already. It needs no network and no MPI.
Every engine that can take a workload is timed. `lora` is left out unless peft is installed.
"""

import argparse
import json
import logging
import statistics
import tempfile
import time
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch
from built_in import built_in_network
from peers import networks
from torch import nn
from torchvision.models import resnet18

import mpifed
from mpifed.parallel.devices import device_name, synchronize

CIFAR = (3, 32, 32)
MNIST = (1, 28, 28)
TEXT = (networks.TOKENS,)


class Workload(NamedTuple):
    make: object
    shape: tuple
    clients: int
    samples: int
    batch: int
    reads_tokens: bool = False


WORKLOADS = {
    "linear": Workload(lambda: nn.Linear(60, 10), (60,), 100, 400, 20),
    "mlp": Workload(lambda: built_in_network("mlp", MNIST, 10), MNIST, 100, 120, 20),
    "lenet": Workload(lambda: built_in_network("lenet", MNIST, 10), MNIST, 20, 600, 32),
    "pfl_cnn": Workload(networks.pfl_cnn, CIFAR, 50, 50, 10),
    "vgg11": Workload(lambda: built_in_network("vgg11", CIFAR, 10), CIFAR, 16, 320, 32),
    "resnet18": Workload(lambda: resnet18(num_classes=10), CIFAR, 16, 320, 32),
    "resnet20": Workload(lambda: built_in_network("resnet", CIFAR, 10), CIFAR, 32, 320, 32),
    "transformer": Workload(networks.Transformer, TEXT, 32, 320, 32, reads_tokens=True),
    "lora": Workload(networks.AdaptedDistilbert, TEXT, 8, 80, 8, reads_tokens=True),
}
CHAINS = ("linear", "mlp", "lenet", "pfl_cnn", "vgg11")
"""The stacked engine takes only these."""


def plain_seconds(module, x, y, workload):
    """In full precision, as mpifed is, but with cuDNN free to choose its algorithms."""
    model, ends = deepcopy(module).to(given.device), []
    clients = list(zip(*(values.to(given.device).split(workload.samples) for values in (x, y)), strict=True))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    frozen = {key for key, parameter in model.named_parameters() if not parameter.requires_grad}
    sent = {key: value for key, value in model.state_dict().items() if key not in frozen}
    state = {key: value.clone() for key, value in sent.items()}
    for _ in range(given.rounds):
        total = {key: torch.zeros_like(value, dtype=torch.float32) for key, value in state.items()}
        for own in clients:
            model.load_state_dict(state, strict=False)
            for inputs, labels in zip(*(values.split(workload.batch) for values in own), strict=True):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(inputs), labels).backward()
                optimizer.step()
            for key, value in sent.items():
                total[key].add_(value, alpha=1 / len(clients))
        state = total
        synchronize(torch.device(given.device))
        ends.append(time.perf_counter())
    return (ends[-1] - ends[0]) / (len(ends) - 1)


def own_seconds(module, x, y, workload, engine):
    settings = {
        "rounds": given.rounds,
        "partition": {"kind": "iid", "clients": workload.clients},
        "model": {"send": "trainable"},
        "algorithm": {"kind": "fedavg"},
        "local": {"batch_size": workload.batch},
        "run": {"device": given.device, "engine": engine, "eval_every": 0},
    }
    ends = []
    with tempfile.TemporaryDirectory() as out:
        trace = mpifed.run(
            settings,
            model=module,
            data={"x": x, "y": y},
            out=out,
            on_round=lambda row: ends.append(time.perf_counter()),
        )
    return (ends[-1] - ends[0]) / (len(ends) - 1), trace.launches[0]["engine"]


def compared(name):
    workload = WORKLOADS[name]
    workload = workload._replace(clients=min(workload.clients, given.most_clients))
    workload = workload._replace(samples=min(workload.samples, given.most_steps * workload.batch))
    samples = workload.clients * workload.samples
    module = workload.make()
    shape = (samples, *workload.shape)
    x = torch.randint(1, networks.VOCABULARY, shape) if workload.reads_tokens else torch.randn(shape)
    setup = module, x, torch.arange(samples) % 10, workload
    times = {}
    refusals = {}
    for _ in range(given.repeats):
        times.setdefault("plain", []).append(plain_seconds(*setup))
        seconds, chosen = own_seconds(*setup, "auto")
        times.setdefault(chosen, []).append(seconds)
        engines = ["single", "vmapped", "stacked"] if name in CHAINS else ["single", "vmapped"]
        for engine in engines:
            if engine == chosen or engine in refusals:
                continue
            try:
                seconds, _ = own_seconds(*setup, engine)
            except mpifed.BadInput as refusal:
                refusals[engine] = str(refusal)
            else:
                times.setdefault(engine, []).append(seconds)
    ratios = {
        engine: [plain / own for plain, own in zip(times["plain"], its, strict=True)] for engine, its in times.items()
    }
    return {
        "auto": chosen,
        "refusals": refusals,
        "seconds": times,
        "speed_up": {engine: statistics.median(ratios[engine]) for engine in times},
    }


available = [name for name in WORKLOADS if name != "lora" or find_spec("peft")]
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("workloads", nargs="*", default=available, metavar="WORKLOAD")
parser.add_argument("--out", type=Path, default=Path("runs/gpu.json"))
parser.add_argument("--device", default="cuda")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--rounds", type=int, default=3, help="the first is not timed")
parser.add_argument("--most-clients", type=int, default=1000)
parser.add_argument("--most-steps", type=int, default=1000, help="of each client in a round")
given = parser.parse_args()
logging.getLogger("mpifed").setLevel(logging.WARNING)
torch.backends.cudnn.allow_tf32 = False
figures = {"device": device_name(torch.device(given.device)), "torch": torch.__version__}
given.out.parent.mkdir(parents=True, exist_ok=True)
for name in given.workloads:
    figures[name] = compared(name)
    given.out.write_text(json.dumps(figures, indent=2))
    print(name, ", ".join(f"{engine} {ratio:.2f}x" for engine, ratio in figures[name]["speed_up"].items()), flush=True)
