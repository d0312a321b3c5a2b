"""Costs that must not grow: python benchmarks/scale.py [CASE ...]"""

import statistics
import subprocess
import sys
import time
import timeit

import numpy as np
import pandas as pd
from workloads import SCRATCH, median_round, round_seconds, run_mpifed, settings, summarized

from mpifed.formats.sheet import Sheet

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


def long_run():
    experiment = settings("linear", 20_000) | {"work": {"kind": "steps", "steps": 20}}
    timings = run_mpifed(experiment).timings.query("rank == 0")
    early, late = timings[2000:4000], timings[-2001:-1]
    return (
        f"{early.total_seconds.median() * 1000:.2f} ms and {early.peak_rss_bytes.max() / MIB:.0f} MiB early, "
        f"{late.total_seconds.median() * 1000:.2f} ms and {late.peak_rss_bytes.max() / MIB:.0f} MiB late; "
        f"writing is {timings.io_seconds.sum() / timings.total_seconds.sum():.1%}"
    )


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


def quadratics(clients, rounds, **more):
    return {"rounds": rounds, "data": {"kind": "quadratic", "clients": clients, "dimension": 100}} | more


def buffered_cohort(concurrency, **clock):
    speeds = {"step_seconds": {"kind": "lognormal", "median": 10.0, "sigma": 0.5}}
    return {"cohort": {"kind": "buffered", "concurrency": concurrency, "buffer": 10}, "clock": speeds | clock}


def buffered_memory():
    timings = run_mpifed(quadratics(50_000, 2000, **buffered_cohort(10_000)), ranks=1).timings
    early, late = timings.peak_rss_bytes[[199, 1998]] / MIB
    return f"{early:.0f} MiB after 200 rounds, {late:.0f} after 2,000; {timings.total_seconds.median():.4f} s a round"


def few_online():
    """Each client is online for 100 s in a period, and 200 may work at once."""

    def seconds(clients, online):
        period, file = 100 * clients / online, SCRATCH / "shifts.csv"
        starts = np.random.default_rng(0).uniform(0, period, clients)
        starts[: int(online)] = 0
        rows = np.c_[np.arange(clients), starts, starts + 100, np.full(clients, period)]
        np.savetxt(file, rows, delimiter=",", header="client,start,end,period", comments="")
        return median_round(
            run_mpifed(quadratics(clients, 100, **buffered_cohort(200, availability=str(file))), ranks=1)
        )

    counts = {
        "5 online": lambda clients: 5,
        "100 online": lambda clients: 100,
        "5% online": lambda clients: clients / 20,
    }
    return "; ".join(
        f"{name}: " + " and ".join(f"{seconds(clients, count(clients)) * 1000:.1f} ms" for clients in (10**4, 10**5))
        for name, count in counts.items()
    )


def checkpoints():
    every_round = {"algorithm": {"kind": "scaffold"}, "run": {"checkpoint_rounds": 1}}
    seconds = run_mpifed(quadratics(100, 1020, **every_round)).timings.groupby("round").total_seconds.max()
    return f"{seconds[2:19].median():.4f} s near round 10, {seconds[990:1010].median():.4f} near round 1,000"


def classes():
    def traced(count):
        x = np.zeros((200_000, 2), np.float32)
        np.savez(file := SCRATCH / "classes.npz", x=x, y=np.arange(len(x)) % count, client=np.arange(len(x)) // 2)
        trace = run_mpifed(
            {"rounds": 3, "data": {"kind": "npz", "path": str(file)}, "cohort": {"kind": "uniform", "size": 9}}, 1
        )
        return f"{count} classes {(SCRATCH / 'run/trace.h5').stat().st_size / 1e6:.1f} MB and {peak(trace):.0f} MiB"

    return ", ".join(map(traced, (100, 1000)))


def personal():
    def seconds(clients, algorithm):
        held_out = {"partition": {"test_fraction": 0.5}, "algorithm": algorithm, "run": {"eval_every": 1}}
        return median_round(run_mpifed(many_clients(clients, 30) | held_out, ranks=1)) * 1000

    ditto, fedavg = {"kind": "ditto", "lam": 0.1}, {"kind": "fedavg"}
    return "; ".join(
        f"100 of {clients:,}: Ditto {seconds(clients, ditto):.0f} ms, FedAvg {seconds(clients, fedavg):.0f} ms"
        for clients in (10**4, 10**5)
    )


def csv():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 20)).round(6)).add_prefix("x").assign(label=1)
    table.to_csv(file := SCRATCH / "table.csv", index=False)
    reads = (lambda: Sheet(file, ["label"]).read(list(table)[:-1], ["label"], ["label"]), lambda: pd.read_csv(file))
    pairs = [[timeit.timeit(read, number=1) for read in reads] for _ in range(7)]
    return f"{summarized([ours / theirs for ours, theirs in pairs])} as long as pandas"


CASES = (population, long_run, cohort, start_up, plan, buffered_memory, few_online, checkpoints, classes, personal, csv)
SCRATCH.mkdir(parents=True, exist_ok=True)
for name in sys.argv[1:] or [case.__name__ for case in CASES]:
    print(f"{name}: {globals()[name]()}", flush=True)
