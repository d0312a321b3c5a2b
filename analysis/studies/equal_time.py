"""Accuracy at one simulated time, as speeds spread further apart."""

from common import band, evaluated, final, plt, save, show, tuned, with_rate

SIGMA = "clock.step_seconds.sigma"
LABELS = {
    ("deadline", "FedAvg"): "FedAvg",
    ("deadline", "FedNova"): "FedNova",
    ("slowest", "FedAvg"): "Slowest client's steps",
    ("scaled_batch", "FedAvg"): "Larger batches for the fast",
    ("buffered", "FedAvg"): "FedBuff",
    ("buffered", "FedNova"): "FedBuff, normalized",
}

rounds = evaluated()
budget = rounds[rounds.status == "finished"].groupby("run").sim_time.max().min()
rounds["method"] = [LABELS[pair] for pair in zip(rounds.case, rounds.method, strict=True)]
best = tuned(final(rounds[rounds.sim_time <= budget]), by=["method", SIGMA])
print(f"After {budget:g} simulated seconds:\n")
show(best.groupby(["method", SIGMA]).apply(with_rate).unstack().loc[list(LABELS.values())].add_prefix("sigma "))

figure, panel = plt.subplots(figsize=(7, 3.2), layout="constrained")
for method, marker in zip(LABELS.values(), "osD^vx", strict=True):
    band(panel, best[best.method == method], SIGMA, "test_accuracy", label=method, marker=marker)
panel.set(xlabel="spread of the clients' speeds (lognormal sigma)", ylabel=f"test accuracy after {budget:g} s")
panel.set_xticks(best[SIGMA].unique())
figure.legend(loc="outside right center")
save(figure)
