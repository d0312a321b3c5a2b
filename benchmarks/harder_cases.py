"""Speed beyond the three workloads: python benchmarks/harder_cases.py [CASE ...]"""

import sys

from workloads import HERE, SCRATCH, median_round, round_seconds, run_mpifed, run_script, settings, summarized

REPEATS = 3


def replayed(workers=2):
    return run_script([sys.executable, HERE / "replay.py", SCRATCH / "run"], workers)["seconds_per_round"]


def against_a_plain_loop(experiment):
    ratios = []
    for _ in range(REPEATS):
        ours = round_seconds(run_mpifed(experiment)).mean()
        ratios.append(replayed() / ours)
    return f"{summarized(ratios)} a plain loop"


def own_module():
    built_in = settings("mlp", 40)
    own = built_in | {"model": {"kind": "python", "factory": f"{HERE}/workloads.py:own_mlp"}}
    ratios = [median_round(run_mpifed(built_in)) / median_round(run_mpifed(own)) for _ in range(REPEATS)]
    return f"{summarized(ratios)} the built-in MLP"


def momentum():
    uneven = {
        "algorithm": {"kind": "fednova", "tau_eff": "harmonic"},
        "local": {"lr": 0.01, "batch_size": 20, "momentum": 0.9},
        "work": {"kind": "deadline", "seconds": 6},
        "clock": {"step_seconds": {"kind": "lognormal", "median": 1, "sigma": 1}},
    }
    return against_a_plain_loop(settings("mlp", 15) | uneven)


def vgg11():
    few = {"model": {"kind": "vgg11"}, "cohort": {"kind": "uniform", "size": 2}, "work": {"kind": "steps", "steps": 4}}
    # The data is cut down to spare the two evaluations, which are not timed.
    return against_a_plain_loop(
        settings("lenet", 6)
        | few
        | {
            "data": {"kind": "python", "factory": f"{HERE}/workloads.py:noise_images"},
            "partition": {"kind": "iid", "clients": 4},
        }
    )


def balance():
    skewed = settings("lenet", 9) | {"partition": {"kind": "dirichlet", "clients": 100, "alpha": 0.1}}
    ours, plain, waiting = [], [], []
    for _ in range(REPEATS):
        one, two = (run_mpifed(skewed, ranks) for ranks in (1, 2))
        ours.append(round_seconds(one).mean() / round_seconds(two).mean())
        plain.append(replayed(1) / replayed(2))
        waiting.append(two.timings.wait_seconds.sum() / two.timings.total_seconds.sum())
    gains = f"a second rank gains {summarized(ours)}, for a plain loop {summarized(plain)}"
    return f"{gains}; ranks wait at most {max(waiting):.1%}"


CASES = {case.__name__: case for case in (own_module, momentum, vgg11, balance)}
for name in sys.argv[1:] or CASES:
    print(f"{name}: {CASES[name]()}", flush=True)
