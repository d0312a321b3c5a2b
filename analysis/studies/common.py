"""What the studies' scripts share. Each takes its sweep's folder, prints Markdown and saves any figure there."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import mpifed

FOLDER = Path(sys.argv[1])
NAMES = {
    "fedavg": "FedAvg",
    "fedprox": "FedProx",
    "fednova": "FedNova",
    "scaffold": "SCAFFOLD",
    "local": "Local only",
    "perfedavg": "Per-FedAvg",
    "pfedme": "pFedMe",
}
plt.style.use(["tableau-colorblind10", {"font.size": 9, "legend.frameon": False, "pdf.fonttype": 42}])


def evaluated(measure="test_loss"):
    """Every evaluated round, with each run's status, and `method` as its algorithm's name."""
    rounds = mpifed.read_runs(FOLDER).dropna(subset=measure)
    rounds["method"] = rounds["algorithm.kind"].map(NAMES) if "algorithm.kind" in rounds else ""
    rounds["status"] = rounds.run.map({run: mpifed.read_trace(FOLDER / run).status for run in rounds.run.unique()})
    if rounds.status.isin(["running", "stopped"]).any():
        sys.exit(f"Some runs in {FOLDER} are not over. Run the sweep again.")
    return rounds


def final(rounds):
    """Each run's last row. A diverged run scores nothing."""
    rows = rounds.groupby("run").tail(1).copy()
    rows.loc[rows.status == "diverged", rows.filter(like="accuracy").columns] = 0
    return rows


def tuned(rows, by, over="local.lr", on="validation_accuracy"):
    """Within each group `by`, the rows of the setting `over` with the best mean over seeds."""
    merit = rows.groupby([*by, over], dropna=False)[on].mean()
    best = merit.sort_values(kind="stable").reset_index().drop_duplicates(by, keep="last")
    return rows.merge(best[[*by, over]])


def percent(values):
    return f"{100 * values.mean():.1f} ± {100 * values.std():.1f}"


def with_rate(rows, column="test_accuracy"):
    return f"{percent(rows[column])} ({rows['local.lr'].iloc[0]:g})"


def show(table):
    table = pd.DataFrame(table).reset_index().fillna("")
    for cells in (table.columns, ["---"] * table.shape[1], *table.to_numpy()):
        print("| " + " | ".join(map(str, cells)) + " |")
    print()


def band(panel, rows, x, y, **style):
    """The mean over seeds, in a band from the least to the most."""
    values = rows.groupby(x)[y].agg(["mean", "min", "max"])
    (line,) = panel.plot(values["mean"], **style)
    panel.fill_between(values.index, values["min"], values["max"], color=line.get_color(), alpha=0.15, linewidth=0)
    return line


def save(figure):
    for suffix in ("png", "pdf"):
        figure.savefig(FOLDER / f"{Path(sys.argv[0]).stem}.{suffix}", dpi=130)
