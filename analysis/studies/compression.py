"""Simulated time to a target accuracy, for each compressor at its best rate."""

import pandas as pd
from common import FOLDER, evaluated, final, show, tuned, with_rate

import mpifed

TARGET = 0.8

rounds = evaluated()
best = tuned(final(rounds), by=["case"])
best["seconds"] = best.run.map(rounds[rounds.test_accuracy >= TARGET].groupby("run").sim_time.min())


def row(runs):
    used = [mpifed.read_trace(FOLDER / run).updates.query("status == 0") for run in runs.run]
    reached = runs.seconds.dropna()
    return {
        "kB an upload": f"{used[0].bytes_up.max() / 1000:.1f}",
        "steps an update": f"{sum(updates.steps.mean() for updates in used) / len(used):.1f}",
        f"seconds to {TARGET:.0%}": f"{reached.mean():.0f} ({reached.min():.0f} to {reached.max():.0f})"
        if len(reached) == len(runs)
        else f"reached by {len(reached)} of {len(runs)}",
        "final accuracy": with_rate(runs),
    }


show(pd.DataFrame({case: row(runs) for case, runs in best.groupby("case")}).T.rename_axis("compression"))
