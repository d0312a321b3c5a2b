"""Studies beside published figures. Each run's result is kept in a CSV, which may be given in place of the folder."""

import pandas as pd
from common import FOLDER, evaluated, final

import mpifed


def results(labelled):
    """`labelled` turns each run's last row into the columns that name its cell."""
    if FOLDER.suffix == ".csv":
        return pd.read_csv(FOLDER)
    rows = final(evaluated())
    traces = [mpifed.read_trace(FOLDER / run) for run in rows.run]
    found = labelled(rows).assign(
        seed=[trace.config["seed"] for trace in traces],
        accuracy=100 * rows.test_accuracy,
        step_scale=[trace.rounds.step_scale.mean() for trace in traces],
    )
    found.to_csv(FOLDER / "results.csv", index=False, float_format="%.4g")
    return found


def with_seeds(accuracies):
    return f"{accuracies.mean():.1f}" + f" ± {accuracies.std():.1f}" * (len(accuracies) > 1) + f" [{len(accuracies)}]"
