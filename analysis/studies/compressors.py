"""Simulated time to a target accuracy, for each compressor at its best rate."""

import pandas as pd
from common import evaluated, final, main, scored, tuned, with_rate

import mpifed

TARGET = 0.8


def collect(folder):
    rounds = evaluated(folder)
    rows = final(rounds)
    used = mpifed.read_runs(folder, "updates").query("status == 0").groupby("run")
    rows["bytes_up"], rows["steps"] = rows.run.map(used.bytes_up.max()), rows.run.map(used.steps.mean())
    rows["seconds"] = rows.run.map(rounds[rounds.test_accuracy >= TARGET].groupby("run").sim_time.min())
    return scored(rows, "case", "bytes_up", "steps", "seconds")


def row(runs):
    reached = runs.seconds.dropna()
    return {
        "kB an upload": f"{runs.bytes_up.max() / 1000:.1f}",
        "steps an update": f"{runs.steps.mean():.1f}",
        f"seconds to {TARGET:.0%}": f"{reached.mean():.0f} ({reached.min():.0f} to {reached.max():.0f})"
        if len(reached) == len(runs)
        else f"reached by {len(reached)} of {len(runs)}",
        "final accuracy": with_rate(runs),
    }


def tables(results):
    cases = tuned(results, by=["case"]).groupby("case")
    yield pd.DataFrame({case: row(runs) for case, runs in cases}).T.rename_axis("compression")


if __name__ == "__main__":
    main(collect, tables)
