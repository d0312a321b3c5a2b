"""What `mpifed plan --ranks` predicts, against real runs and for large ones: python cost_model.py [CASE ...]

Each rank has 10 clients of 600 samples a round. The samples are noise in MNIST's shape, 4.8 GB of it for 1,024 ranks.
"""

import json
import subprocess
import sys
import time
from collections import defaultdict

import numpy as np
from workloads import MPIRUN, SCRATCH, as_words

LOGNORMAL = {"kind": "lognormal", "median": 1.0, "sigma": 0.5}


def experiment(name, ranks, rounds):
    """Under `buffered`, twice as many work as fill the buffer, and twice as many again exist, with 150 samples each."""
    buffered = {
        "partition": {"kind": "iid", "clients": 40 * ranks},
        "cohort": {"kind": "buffered", "concurrency": 20 * ranks, "buffer": 10 * ranks},
        "work": {"epochs": 4},
        "clock": {"step_seconds": LOGNORMAL},
    }
    return {
        "rounds": rounds,
        "data": {"kind": "mnist", "path": str(noise_files(6000 * ranks)), "normalize": "none"},
        "partition": {"kind": "iid", "clients": 10 * ranks},
        "model": {"kind": "mlp" if name == "mlp" else "lenet"},
        "run": {"eval_every": 0, "device": "cpu"},
    } | (buffered if name == "buffered" else {})


def noise_files(samples):
    if not (folder := SCRATCH / f"noise{samples}").exists():
        folder.mkdir(parents=True)
        random = np.random.default_rng(0)
        for stem, count in (("train", samples), ("t10k", 100)):
            for name, shape, values in (("images-idx3", (28, 28), 256), ("labels-idx1", (), 10)):
                with (folder / f"{stem}-{name}-ubyte").open("wb") as file:
                    file.write(bytes([0, 0, 8, 1 + len(shape)]) + np.array([count, *shape], ">u4").tobytes())
                    for first in range(0, count, 10**5):
                        file.write(random.integers(values, size=(min(10**5, count - first), *shape), dtype=np.uint8))
    return folder


def predicted(settings, ranks, at_once=1):
    command = [sys.executable, "-m", "mpifed", "plan", *as_words(settings), "--ranks", str(ranks), "--json"]
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(at_once)]
    return max((json.loads(job.communicate()[0])["round"] for job in jobs), key=lambda found: found["seconds"])


def measure(settings):
    """On each rank of a real job. Prints the busiest one's CPU seconds a round outside MPI calls."""
    from mpi4py.MPI import COMM_WORLD, MAX

    import mpifed
    from mpifed.parallel.world import World
    from mpifed.simulation import Simulation

    inside, marks = defaultdict(float), []

    def timed(method):
        def call(*args, **kwargs):
            before, started = inside["all"], time.thread_time()
            try:
                return method(*args, **kwargs)
            finally:
                inside["all"] = before + time.thread_time() - started  # calls within calls count once

        return call

    for name in ("allreduce", "any", "broadcast", "gather", "gather_arrays", "allgather", "exchange"):
        setattr(World, name, timed(getattr(World, name)))
    advance = Simulation.advance
    Simulation.advance = lambda *given: marks.append(time.process_time() - inside["all"]) or advance(*given)
    mpifed.run(settings, out=SCRATCH / "run", overwrite=True)
    busiest = COMM_WORLD.allreduce((marks[-1] - marks[1]) / (len(marks) - 2), MAX)
    print(busiest if COMM_WORLD.rank == 0 else "", end="")


def check():
    """As many trials run at once as the job has ranks, to crowd the cores alike. Of both, the slowest counts."""
    for name, counts in {"lenet": (2, 4, 8, 16), "mlp": (2, 8), "buffered": (2, 8)}.items():
        for ranks in counts:
            settings = experiment(name, ranks, rounds=(120 if name == "mlp" else 48) // ranks + 6)
            job = [MPIRUN, "-n", str(ranks), sys.executable, __file__, json.dumps(settings)]
            real = float(subprocess.check_output(job, stderr=subprocess.DEVNULL))
            model = predicted(settings | {"rounds": 100}, ranks, at_once=ranks)["compute_seconds"]
            print(
                f"{name} on {ranks}: {real * 1000:.1f} ms, predicted {model * 1000:.1f} ({model / real - 1:+.0%})",
                flush=True,
            )


def show(case, found):
    parts = ", ".join(f"{part} {found[f'{part}_seconds'] * 1000:.1f}" for part in ("train", "compute", "network"))
    sent = ", ".join(f"{found[what]:,.1f} {what}" for what in ("collectives", "messages", "bytes"))
    print(f"{case}: {found['seconds'] * 1000:.1f} ms ({parts}), {sent}, {found['efficiency']:.0%}", flush=True)


def predict():
    for name in ("lenet", "mlp", "buffered"):
        for ranks in (64, 1024):
            show(f"{name} on {ranks}", predicted(experiment(name, ranks, 200), ranks))


def ahead():
    """640 clients work at once, and 10 fill the buffer. So most ranks have work only by training ahead."""
    for epochs in (4, 20, 40):
        few = {"cohort": {"kind": "buffered", "concurrency": 640, "buffer": 10}, "work": {"epochs": epochs}}
        show(f"{150 * epochs:,} samples a job on 64", predicted(experiment("buffered", 32, 2000) | few, 64))


CASES = {case.__name__: case for case in (check, predict, ahead)}
for word in sys.argv[1:] or CASES:
    measure(json.loads(word)) if word.startswith("{") else CASES[word]()
