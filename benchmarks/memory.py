"""`mpifed plan`'s memory against the measured peak, and the copies of client state: python memory.py [JOB ...]"""

import json
import subprocess
import sys

import numpy as np
from workloads import SCRATCH, as_words, run_mpifed
from workloads import settings as workload

MIB = 2**20
GIB = 2**30


def noise(samples, *shape):
    if not (file := SCRATCH / f"{'x'.join(map(str, (samples, *shape)))}.npz").exists():
        SCRATCH.mkdir(parents=True, exist_ok=True)
        np.savez(file, x=np.random.default_rng(0).random((samples, *shape), np.float32), y=np.arange(samples) % 10)
    return {"kind": "npz", "path": str(file)}


def job(data, clients, model, **more):
    steps = {"kind": "steps", "steps": 2}
    return {
        "rounds": 3,
        "data": data,
        "partition": {"kind": "iid", "clients": clients},
        "model": model,
        "work": steps,
    } | more


def with_state(kind="scaffold", **more):
    return job(noise(2000, 784), 1000, {"kind": "mlp", "hidden": [500]}, algorithm={"kind": kind}, **more)


def with_jobs_in_flight(concurrency, hidden, rounds):
    cohort = {"kind": "buffered", "concurrency": concurrency, "buffer": 1}
    clock = {"step_seconds": {"kind": "lognormal", "median": 1.0, "sigma": 0.5}}
    model = {"kind": "mlp", "hidden": hidden}
    return job(noise(2000, 784), 100, model, rounds=rounds, algorithm={"kind": "fedasync"}, cohort=cohort, clock=clock)


JOBS = {
    "small": lambda: ({"rounds": 3}, 1),
    "activations": lambda: (
        job(noise(512, 3, 64, 64), 2, {"kind": "torchvision", "name": "resnet18"}, local={"batch_size": 128})
        | {"run": {"engine": "single"}},
        1,
    ),
    "model": lambda: (job(noise(64, 784), 2, {"kind": "mlp", "hidden": [8000, 8000]}, local={"momentum": 0.9}), 1),
    "state": lambda: (with_state(), 2),
    "ahead": lambda: (with_jobs_in_flight(20, [2000, 2000], rounds=60), 2),
    "data": lambda: (job(noise(750_000, 784), 100, {"kind": "linear"}, work={"epochs": 1}), 2),
}


def planned(settings, ranks):
    command = [sys.executable, "-m", "mpifed", "plan", *as_words(settings), "--ranks", str(ranks), "--json"]
    subprocess.run([*command[:3], "prepare", *as_words(settings)], check=True, capture_output=True)
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["memory"]


def peak(settings, ranks):
    return run_mpifed(settings, ranks).timings.peak_rss_bytes.max()


def state_copies():
    """Everyone trains, a checkpoint follows each round, and unequal work makes ranks lend clients to each other."""
    settings = {"run": {"checkpoint_rounds": 1}, "work": {"kind": "steps", "steps": [4, 1] * 500}}
    share = 1000 / 2 * 4 * (785 * 500 + 501 * 10)
    return (peak(with_state(**settings), 2) - peak(with_state("fedavg", **settings), 2)) / share


def growth(concurrency):
    """FedAsync on two ranks, with a model of 1.5 MiB. Return the peaks after 200 and 2,000 rounds, and the plan's."""
    settings = with_jobs_in_flight(concurrency, hidden=[500], rounds=2000) | {"run": {"eval_every": 0}}
    peaks = run_mpifed(settings).timings.groupby("round").peak_rss_bytes.max()
    return peaks[200] / MIB, peaks[2000] / MIB, planned(settings, 2)["peak_bytes"] / MIB


def peak_on(engine, name):
    settings = workload(name, rounds=1)
    return peak(settings | {"run": settings["run"] | {"engine": engine}}, ranks=2) / MIB


for name in sys.argv[1:] or (*JOBS, "copies", "growth", "engines"):
    if name == "copies":
        print(f"A rank holds {state_copies():.2f} copies of its share of the clients' state.")
    elif name == "engines":
        for model in ("resnet20", "vgg11"):
            print(f"{model}: {peak_on('compiled', model):.0f} MiB compiled, and {peak_on('single', model):.0f} single")
    elif name == "growth":
        for concurrency in (20, 80):
            early, late, expected = growth(concurrency)
            print(
                f"{concurrency} at work: {early:.0f} MiB after 200 rounds, and {late:.0f} after 2,000, "
                f"for which {expected:.0f} are planned",
                flush=True,
            )
    else:
        expected, measured = planned(*JOBS[name]())["peak_bytes"], peak(*JOBS[name]())
        print(
            f"{name}: planned {expected / GIB:.2f} GiB, measured {measured / GIB:.2f} ({expected / measured - 1:+.0%})",
            flush=True,
        )
