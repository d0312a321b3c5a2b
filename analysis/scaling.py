"""Speed-up, efficiency and the split of a round, from the runs of jobs/scaling.sh.

python analysis/scaling.py runs/scaling    # writes scaling.csv, .png and .pdf there
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import mpifed

PHASES = {"train_seconds": "training", "wait_seconds": "waiting", "reduce_seconds": "Allreduce", "other": "other"}
plt.style.use("tableau-colorblind10")


def measured(trace_file):
    """Leaves out the first round, which warms up, and the last, which evaluates and saves."""
    timings = mpifed.read_trace(trace_file).timings
    steady = timings[(timings["round"] > 1) & (timings["round"] < timings["round"].max())]
    if steady.empty:
        sys.exit(f"{trace_file} has fewer than 3 rounds. Let it finish, or raise rounds.")
    phases = steady[list(PHASES)[:-1]].mean()
    return {
        "study": trace_file.parent.parent.name,
        "ranks": timings["rank"].max() + 1,
        "seconds": steady.groupby("round").total_seconds.max().median(),
        **phases,
        "other": steady.total_seconds.mean() - phases.sum(),
    }


folder = Path(sys.argv[1])
if not (files := [*folder.glob("strong/*/trace.h5"), *folder.glob("weak/*/trace.h5")]):
    sys.exit(f"{folder} holds no runs of jobs/scaling.sh.")
table = pd.DataFrame(map(measured, files)).groupby(["study", "ranks"]).median()

figure, grid = plt.subplots(2, 3, figsize=(10, 5.6), layout="constrained")
for (study, rows), (speed_up, efficiency, split) in zip(table.groupby("study"), grid, strict=False):
    ranks = rows.index.get_level_values("ranks").to_numpy()
    ideal = ranks / ranks[0]
    gain = rows.seconds.iloc[0] / rows.seconds * (ideal if study == "weak" else 1)  # weak scaling does more work
    table.loc[rows.index, "speed_up"], table.loc[rows.index, "efficiency"] = gain, gain / ideal
    speed_up.plot(ranks, gain, "o-", label="measured")
    speed_up.plot(ranks, ideal, "--", label="ideal")
    speed_up.set(ylabel=f"{study} scaling: speed-up", ylim=0)
    speed_up.legend(frameon=False)
    efficiency.plot(ranks, gain / ideal, "o-")
    efficiency.set(ylabel="efficiency", ylim=(0, 1.1 * (gain / ideal).max()))
    for panel in (speed_up, efficiency):
        panel.set_xscale("log", base=2)
        panel.set(xlabel="ranks", xticks=ranks, xticklabels=ranks)
    rows.droplevel("study")[list(PHASES)].rename(columns=PHASES).plot.bar(stacked=True, ax=split, rot=0)
    split.set(ylabel="mean seconds a round")
    split.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))

print(table.to_string(float_format="{:.4g}".format))
table.to_csv(folder / "scaling.csv")
for suffix in ("png", "pdf"):
    figure.savefig(folder / f"scaling.{suffix}")
