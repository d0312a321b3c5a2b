"""FedNova's three Synthetic(1, 1) panels, each method at its best rate."""

from common import band, evaluated, final, plt, save, show, tuned, with_rate

TITLES = {
    "everyone": "Everyone, 5 epochs",
    "sampled": "30% sampled, 5 epochs",
    "sampled_uneven": "30% sampled, 1..5 epochs",
}

rounds = evaluated()
rounds["panel"] = rounds.case.str.removesuffix("_proximal").map(TITLES)
best = tuned(final(rounds), by=["panel", "method"])
show(best.groupby(["method", "panel"]).apply(with_rate).unstack()[list(TITLES.values())])

figure, panels = plt.subplots(1, 3, figsize=(9, 2.8), layout="constrained", sharey=True)
for panel, title in zip(panels, TITLES.values(), strict=True):
    for method, rows in rounds[rounds.run.isin(best.run) & (rounds.panel == title)].groupby("method"):
        band(panel, rows, "round", "test_loss", label=method)
    panel.set(title=title, xlabel="round", yscale="log")
panels[0].set_ylabel("test loss")
panels[0].legend()
save(figure)
