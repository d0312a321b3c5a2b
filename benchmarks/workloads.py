"""The peers' workloads as mpifed experiments, and what the benchmarks share."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np
import torch
from peers import common, networks
from torch import nn

import mpifed
from mpifed.experiment.keys import flatten

HERE = Path(__file__).absolute().parent
SCRATCH = Path("runs/benchmarks").absolute()
MPIRUN = str(beside) if (beside := Path(sys.executable).with_name("mpirun")).exists() else "mpirun"


def own(factory, **args):
    return {"kind": "python", "factory": f"{HERE}/workloads.py:{factory}", "args": args}


def peers_data(name):
    workload = common.WORKLOADS[name]
    read = common.load if workload.data == "teacher" else common.noise
    return dict(zip(("x", "y", "x_test", "y_test"), read(workload, True) + read(workload, False), strict=True))


def peers_network(input_shape, outputs, name):
    return common.WORKLOADS[name].network()


def noise_images():
    return {"x": np.random.default_rng(0).standard_normal((512, 1, 28, 28)), "y": np.arange(512) % 10}


def strided_cnn(input_shape, outputs):
    layers = [nn.Conv2d(1, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(16 * 7 * 7, outputs))


def drawn_network(input_shape, outputs, seed):
    """With odd widths, and convolutions if the seed is odd."""
    random, layers, channels = Random(seed), [], input_shape[0]
    activation = random.choice([nn.ReLU, nn.Tanh, nn.LeakyReLU])
    for _ in range(random.randint(1, 2) if seed % 2 else 0):
        wider, kernel, stride = random.randrange(3, 34, 2), random.choice([3, 5]), random.choice([1, 1, 2])
        layers += [nn.Conv2d(channels, wider, kernel, stride, random.randint(0, 2)), activation()]
        layers, channels = layers + [nn.MaxPool2d(2)] * (stride == 1), wider
    width = nn.Sequential(*layers)(torch.zeros(1, *input_shape)).numel()
    layers.append(nn.Flatten())
    for _ in range(random.randint(1, 3)):
        hidden = random.randrange(11, 300, 2)
        layers, width = [*layers, nn.Linear(width, hidden), activation()], hidden
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def own_mlp(input_shape, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, outputs))


def _data(workload):
    if workload.data == "fashion":
        return {"kind": "fashion_mnist"}
    return own("peers_data", name=workload.name) | ({"normalize": "channel"} if workload.data == "pixels" else {})


def _model(name):
    if name in ("linear", "mlp", "lenet", "vgg11"):
        return {"kind": name}
    if name == "solo":
        return {"kind": "mlp"}
    if name == "resnet20":
        return {"kind": "resnet", "depth": 20, "norm": "group"}
    if name == "lora":
        return {"kind": "huggingface", "name": networks.saved_distilbert(), "lora": networks.LORA}
    return own("peers_network", name=name)


def settings(name, rounds):
    """Defaults throughout, but for evaluation: the peers do none in their timed rounds."""
    workload = common.WORKLOADS[name]
    solver = {"momentum": workload.momentum} if workload.solver == "sgd" else {"kind": workload.solver}
    return {
        "rounds": rounds,
        "data": _data(workload),
        "partition": {"kind": "iid", "clients": workload.clients},
        "model": _model(name),
        "algorithm": {"kind": "fednova" if workload.steps else "fedavg"},
        "local": {"lr": workload.lr, "batch_size": workload.batch, **solver},
        "cohort": {"kind": "uniform", "size": workload.cohort} if workload.cohort < workload.clients else {},
        "work": {"kind": "steps", "steps": list(workload.steps)} if workload.steps else {"epochs": workload.epochs},
        "run": {"eval_every": 0, "device": os.environ.get("BENCH_DEVICE", "cpu")},
    }


def as_words(experiment):
    return [f"{key}={json.dumps(value)}" for key, value in flatten(experiment).items()]


def run_mpifed(experiment, ranks=2, name="run"):
    command = [
        sys.executable,
        "-m",
        "mpifed",
        "run",
        *as_words(experiment),
        "--out",
        SCRATCH / name,
        "--overwrite",
        "--quiet",
    ]
    subprocess.run([MPIRUN, "-n", str(ranks), *command], check=True)
    return mpifed.read_trace(SCRATCH / name)


def run_script(command, workers=2, layout=common.LAYOUT):
    """The JSON line of a peer's driver."""
    environment = {name: value for name, value in os.environ.items() if name != "BENCH_T0"}
    environment |= {"BENCH_WORKERS": str(workers), "BENCH_LAYOUT": layout}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def round_seconds(trace):
    """Each round's time on its slowest rank, without the warm-up and the last round, which evaluates."""
    return trace.timings.groupby("round").total_seconds.max().to_numpy()[common.WARMUP_ROUNDS : -1]


def median_round(trace):
    return float(np.median(round_seconds(trace)))


def summarized(ratios):
    return f"{statistics.median(ratios):.3g}x ({min(ratios):.3g} to {max(ratios):.3g})"
