"""Accuracy at one simulated time, as speeds spread further apart."""

from common import band, evaluated, final, main, plt, scored, tuned, with_rate

SIGMA = "clock.step_seconds.sigma"
LABELS = {
    ("deadline", "FedAvg"): "FedAvg",
    ("deadline", "FedNova"): "FedNova",
    ("slowest", "FedAvg"): "Slowest client's steps",
    ("scaled_batch", "FedAvg"): "Larger batches for the fast",
    ("buffered", "FedAvg"): "FedBuff",
    ("buffered", "FedNova"): "FedBuff, normalized",
}


def collect(folder):
    rounds = evaluated(folder)
    budget = rounds[rounds.status == "finished"].groupby("run").sim_time.max().min()
    rows = final(rounds[rounds.sim_time <= budget]).assign(seconds=budget)
    rows["method"] = [LABELS[pair] for pair in zip(rows.case, rows.method, strict=True)]
    return scored(rows, "method", SIGMA, "seconds")


def tables(results):
    table = tuned(results, by=["method", SIGMA]).groupby(["method", SIGMA]).apply(with_rate).unstack()
    yield table.loc[list(LABELS.values())].add_prefix("sigma ").rename_axis(f"after {results.seconds[0]:g} s")


def figure(results):
    best = tuned(results, by=["method", SIGMA])
    drawn, panel = plt.subplots(figsize=(7, 3.2), layout="constrained")
    for method, marker in zip(LABELS.values(), "osD^vx", strict=True):
        band(panel, best[best.method == method], SIGMA, "test_accuracy", label=method, marker=marker)
    panel.set(xlabel="spread of the clients' speeds (lognormal sigma)", xticks=best[SIGMA].unique())
    panel.set(ylabel=f"test accuracy after {results.seconds[0]:g} s")
    drawn.legend(loc="outside right center")
    return drawn


if __name__ == "__main__":
    main(collect, tables, figure)
