"""Speed beyond the peers' workloads: python benchmarks/harder_cases.py [CASE ...]"""

import sys
from random import Random

from workloads import HERE, SCRATCH, median_round, own, round_seconds, run_mpifed, run_script, settings, summarized

REPEATS = 3


def replayed(workers=2):
    return run_script([sys.executable, HERE / "replay.py", SCRATCH / "run"], workers)["seconds_per_round"]


def against_a_plain_loop(experiment):
    ratios = []
    for _ in range(REPEATS):
        ours = round_seconds(run_mpifed(experiment)).mean()
        ratios.append(replayed() / ours)
    return f"{summarized(ratios)} a plain loop"


def gain_over(engine, experiment):
    other = experiment | {"run": experiment["run"] | {"engine": engine}}
    return median_round(run_mpifed(other)) / median_round(run_mpifed(experiment))


def small_cohorts(model, batch_size):
    few = {"partition": {"kind": "iid", "clients": 400}, "local": {"batch_size": batch_size, "lr": 0.01}}
    return settings("lenet", 8) | few | {"model": model}


def drawn_cases():
    models = [own("drawn_network") | {"args": {"seed": seed}} for seed in range(10)]
    return [small_cohorts(model, Random(seed).randrange(5, 64, 2)) for seed, model in enumerate(models)]


def drawn_networks():
    return f"{summarized([gain_over('stacked', case) for case in drawn_cases()])} the stacked engine"


def strided():
    ratios = [gain_over("stacked", small_cohorts(own("strided_cnn"), 32)) for _ in range(REPEATS)]
    return f"{summarized(ratios)} the stacked engine"


def one_client_a_rank():
    small = settings("solo", 6) | {"model": {"kind": "mlp", "hidden": [32]}, "work": {"kind": "steps", "steps": 500}}
    solvers = [{}, {"momentum": 0.9, "nesterov": True}, {"mu": 0.1, "weight_decay": 0.01}, {"clip_norm": 1.0}]
    cases = [{"local": solver} for solver in solvers]
    cases.append({"local": {"kind": "adamw", "lr": 0.001}, "algorithm": {"kind": "fedavg"}})
    for algorithm in ({"kind": "scaffold"}, {"kind": "feddyn", "alpha": 0.1}, {"variance_reduction": True}):
        cases.append({"local": {}, "algorithm": algorithm})
    return f"{summarized([gain_over('single', small | case) for case in cases])} the single engine"


def own_module():
    built_in = settings("mlp", 40)
    users = built_in | {"model": own("own_mlp")}
    ratios = [median_round(run_mpifed(built_in)) / median_round(run_mpifed(users)) for _ in range(REPEATS)]
    return f"{summarized(ratios)} the built-in MLP"


def momentum():
    uneven = {
        "algorithm": {"kind": "fednova", "tau_eff": "harmonic"},
        "local": {"lr": 0.01, "batch_size": 20, "momentum": 0.9},
        "work": {"kind": "deadline", "seconds": 6},
        "clock": {"step_seconds": {"kind": "lognormal", "median": 1, "sigma": 1}},
    }
    return against_a_plain_loop(settings("mlp", 15) | uneven)


def privacy():
    plain = settings("mlp", 40)
    private = plain | {"privacy": {"clip_norm": 1.0, "noise_multiplier": 1.0}}
    ratios = [median_round(run_mpifed(private)) / median_round(run_mpifed(plain)) for _ in range(REPEATS)]
    return f"a round takes {summarized(ratios)} as long"


def top_k():
    return against_a_plain_loop(settings("mlp", 15) | {"compression": {"kind": "top_k", "share": 0.01}})


def median():
    return against_a_plain_loop(settings("mlp", 15) | {"aggregator": {"kind": "median"}})


def vgg11():
    few = {"model": {"kind": "vgg11"}, "cohort": {"kind": "uniform", "size": 2}, "work": {"kind": "steps", "steps": 4}}
    # The data is cut down to spare the two evaluations, which are not timed.
    return against_a_plain_loop(
        settings("lenet", 6)
        | few
        | {
            "data": own("noise_images"),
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


CASES = {
    case.__name__: case
    for case in (
        own_module,
        momentum,
        drawn_networks,
        strided,
        one_client_a_rank,
        privacy,
        top_k,
        median,
        vgg11,
        balance,
    )
}
if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        print(f"{name}: {CASES[name]()}", flush=True)
