"""Costs that must not grow, and the cost model: python benchmarks/scale.py [CASE ...]"""

import statistics
import subprocess
import sys
import time

import numpy as np
from workloads import MPIRUN, SCRATCH, median_round, round_seconds, run_mpifed, settings, summarized

MIB = 2**20


def many_clients(clients, rounds=200):
    """Two samples of 60 features each."""
    if not (file := SCRATCH / f"{clients}.npz").exists():
        x = np.random.default_rng(0).standard_normal((2 * clients, 60), np.float32)
        SCRATCH.mkdir(parents=True, exist_ok=True)
        np.savez(
            file,
            x=x,
            y=x[:, :10].argmax(1),
            client=np.arange(len(x)) // 2,
            x_test=x[:999],
            y_test=x[:999, :10].argmax(1),
        )
    data = {"data": {"kind": "npz", "path": str(file)}, "partition": {}, "cohort": {"kind": "uniform", "size": 100}}
    experiment = settings("linear", rounds) | data
    subprocess.run(
        [sys.executable, "-m", "mpifed", "prepare", "data.kind=npz", f"data.path={file}"],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return experiment


def peak(trace):
    return trace.timings.peak_rss_bytes.max() / MIB


def seconds_of(*command):
    started = time.perf_counter()
    subprocess.run([sys.executable, *command], capture_output=True, check=False)
    return time.perf_counter() - started


def population():
    experiments = [many_clients(clients, 1000) for clients in (10**4, 10**6)]
    pairs = [[run_mpifed(experiment) for experiment in experiments] for _ in range(3)]
    ratios = [round_seconds(large).mean() / round_seconds(small).mean() for small, large in pairs]
    # Resident memory counts the pages of data that a rank has touched, which after 3 rounds are few.
    small, large = (peak(run_mpifed(experiment | {"rounds": 3})) for experiment in experiments)
    return f"a round among 10^6 costs {summarized(ratios)} one among 10^4, and a rank {large - small:.0f} MiB more"


def long_run(steps=20):
    experiment = settings("linear", 20_000) | {"work": {"kind": "steps", "steps": steps}}
    timings = run_mpifed(experiment).timings.query("rank == 0")
    early, late = timings[2000:4000], timings[-2001:-1]
    return (
        f"{early.total_seconds.median() * 1000:.2f} ms and {early.peak_rss_bytes.max() / MIB:.0f} MiB early, "
        f"{late.total_seconds.median() * 1000:.2f} ms and {late.peak_rss_bytes.max() / MIB:.0f} MiB late; "
        f"writing is {timings.io_seconds.sum() / timings.total_seconds.sum():.1%}"
    )


def long_light_run():
    return long_run(steps=5)


def cohort():
    peaks = {
        size: peak(run_mpifed(settings("mlp", 3) | {"cohort": {"kind": "uniform", "size": size}}))
        for size in (100, 1000)
    }
    return ", ".join(f"{memory:.0f} MiB for {size} clients a round" for size, memory in peaks.items())


def start_up():
    run = ["-m", "mpifed", "run", "rounds=1", "--overwrite", "--out", SCRATCH / "run"]
    commands = {
        "import torch": ["-c", "import torch"],
        "one round": run,
        "--help": ["-m", "mpifed", "--help"],
        "a typo": ["-m", "mpifed", "run", "x=1"],
    }
    times = [{name: seconds_of(*command) for name, command in commands.items()} for _ in range(7)]
    return ", ".join(f"{name} {statistics.median(each[name] for each in times):.2f} s" for name in commands)


def plan():
    path = many_clients(10**5)["data"]["path"]
    command = ["-m", "mpifed", "plan", "data.kind=npz", f"data.path={path}", "cohort.kind=uniform", "cohort.size=100"]
    return ", ".join(f"{rounds} rounds in {seconds_of(*command, f'rounds={rounds}'):.2f} s" for rounds in (1, 1000))


def cost_model():
    """Fitted on one rank and on the Allreduce alone, then tried on two ranks at other sizes."""
    base = settings("mlp", 25)

    def sized(clients):
        return base | {"cohort": {"kind": "uniform", "size": clients}}

    alone = run_mpifed(sized(100), ranks=1).timings[2:-1].median()
    client, fixed = alone.train_seconds / 100, alone.total_seconds - alone.train_seconds
    script = (
        "import numpy, timeit; from mpi4py.MPI import COMM_WORLD as c, IN_PLACE; v = numpy.zeros(79_510, 'int64');"
        "t = timeit.timeit(lambda: c.Allreduce(IN_PLACE, v), number=500) / 500; c.rank or print(t)"
    )
    allreduce = float(subprocess.check_output([MPIRUN, "-n", "2", sys.executable, "-c", script]))
    lines = [f"{client * 1000:.2f} ms a client, {fixed * 1000:.2f} ms fixed, {allreduce * 1000:.2f} ms an Allreduce"]
    for clients in (20, 100, 400):
        predicted, measured = client * clients / 2 + fixed + allreduce, median_round(run_mpifed(sized(clients)))
        lines.append(
            f"  {clients} clients on 2 ranks: predicted {predicted * 1000:.1f} ms, measured {measured * 1000:.1f} ms"
        )
    return "\n".join(lines)


CASES = {case.__name__: case for case in (population, long_run, long_light_run, cohort, start_up, plan, cost_model)}
for name in sys.argv[1:] or CASES:
    print(f"{name}: {CASES[name]()}", flush=True)
