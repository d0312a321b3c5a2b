"""What the studies' scripts share.

A study's `collect` turns its sweep's folder into a few rows of results, which are kept as a CSV. Its `tables`, `figure`
and `claims` see only that CSV. A script takes the folder or the CSV, and prints Markdown.
"""

import argparse
import json
import shlex
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import mpifed
from mpifed.errors import abridged
from mpifed.experiment.keys import defining_settings, differing_keys, flatten
from mpifed.experiment.sections import with_defaults
from mpifed.experiment.sweep import read_sweep
from mpifed.storage.header import verified_header

NAMES = {
    "fedavg": "FedAvg",
    "fedprox": "FedProx",
    "fednova": "FedNova",
    "scaffold": "SCAFFOLD",
    "local": "Local only",
    "perfedavg": "Per-FedAvg",
    "pfedme": "pFedMe",
    "python": "Own",
}
JOBS = Path(__file__).resolve().parents[2] / "jobs/studies"
RATE = "local.lr"
SAME_KEYS = "If you gave the sweep keys, such as seed=0, give this script the same."
POINTS_ALLOWED = 2
"""A published accuracy counts as reproduced within this many points."""
plt.style.use(["tableau-colorblind10", {"font.size": 9, "legend.frameon": False, "pdf.fonttype": 42}])


def refuse_other_runs(folder, job, settings):
    """A table of fewer runs, of more, or of a pilot's would pass for the study's."""
    runs = read_sweep(job, settings)
    names = [run.name for run in runs]
    missing = [name for name in names if not _is_over(folder / name)]
    if missing:
        command = shlex.join(["mpifed", "sweep", str(job), *settings, "--out", str(folder)])
        sys.exit(
            f"{len(missing)} of the study's {len(names)} runs in {folder} are missing, damaged or unfinished: "
            f"{abridged(missing, 3)}. Run `{command}`. "
            f"{SAME_KEYS}"
        )
    found = {trace.parent.relative_to(folder).as_posix() for trace in folder.rglob("trace.h5")}
    if extra := sorted(found - set(names)):
        sys.exit(f"These runs in {folder} are no part of the study: {abridged(extra, 3)}. Move them away. {SAME_KEYS}")
    for run in runs:
        _refuse_other_settings(folder / run.name, run.experiment)


def _refuse_other_settings(run, experiment):
    stored = _deciding_settings(with_defaults(verified_header(run / "trace.h5").config))
    wanted = _deciding_settings(json.loads(experiment.as_json()))
    if keys := differing_keys([stored, wanted]):
        key = keys[0]
        sys.exit(f"{run} has {key} = {stored.get(key)}, and the study {wanted.get(key)}. Run it again. {SAME_KEYS}")


def _deciding_settings(config):
    """A run may resume with another length, but a table depends on it."""
    return defining_settings(config) | flatten({"rounds": config["rounds"], "stop": config["stop"]})


def _is_over(run):
    try:
        return verified_header(run / "trace.h5").status in ("finished", "diverged")
    except mpifed.BadInput:
        return False


def main(collect, tables, figure=None, check=refuse_other_runs):
    parser = argparse.ArgumentParser(description="Print a study's tables.")
    parser.add_argument("source", type=Path, help="the sweep's folder, or a CSV of its results")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="as the sweep was given them")
    arguments = parser.parse_args()
    study = Path(sys.argv[0]).stem
    source = arguments.source
    if source.suffix != ".csv":
        try:
            check(source, JOBS / f"{study}.toml", arguments.settings)
            collect(source).to_csv(source / "results.csv", index=False, float_format="%.6g")
        except mpifed.BadInput as fault:
            sys.exit(str(fault))
        source /= "results.csv"
    if not source.is_file():
        sys.exit(f"There is no {source}. Run `make study-{study}`.")
    results = pd.read_csv(source)
    print(markdown(tables(results)))
    if figure:
        drawn = figure(results)
        for suffix in ("png", "pdf"):
            drawn.savefig(source.with_name(f"{study}.{suffix}"), dpi=130)


def evaluated(folder, measure="test_loss"):
    """Every evaluated round, with its run's settings, `status` and `epochs`, and `method` as its algorithm's name."""
    rounds = mpifed.read_runs(folder).dropna(subset=measure)
    facts = pd.DataFrame({run: _facts(mpifed.read_trace(folder / run)) for run in rounds.run.unique()}).T
    if facts.status.isin(["running", "stopped"]).any():
        sys.exit(f"Some runs in {folder} are not over. Run the sweep again.")
    return rounds.join(facts.infer_objects().drop(columns=rounds.columns, errors="ignore"), on="run")


def _facts(trace):
    """`read_runs` has only the settings that differ, and a narrowed sweep may have one value of any."""
    return {
        **flatten(trace.config),
        "status": trace.status,
        "epochs": trace.config["work"].get("epochs"),
        "method": NAMES[trace.config["algorithm"]["kind"]],
    }


def final(rounds):
    """Each run's last row. A diverged run scores nothing."""
    rows = rounds.groupby("run").tail(1).copy()
    rows.loc[rows.status == "diverged", rows.filter(like="accuracy").columns] = 0
    return rows


def scored(rows, *columns):
    """What `tuned` and `with_rate` need, after the columns that name a cell."""
    return rows[[*columns, RATE, "seed", "validation_accuracy", "test_accuracy"]]


def tuned(rows, by, over=(RATE,)):
    """Within each group `by`, the rows of the settings `over` with the best validation accuracy over the seeds."""
    keys = [*by, *over]
    grid = rows.groupby(keys, dropna=False).validation_accuracy.mean().reset_index()
    ends = [grid[key] == grid.groupby(by)[key].transform(end) for key in over for end in ("min", "max")]
    grid["at_edge"] = pd.concat(ends, axis=1).any(axis=1)
    best = grid.sort_values("validation_accuracy", kind="stable").drop_duplicates(by, keep="last")
    return rows.merge(best[[*keys, "at_edge"]])


def percent(accuracies):
    return f"{100 * accuracies.mean():.1f}" + f" ± {100 * accuracies.std():.1f}" * (len(accuracies) > 1)


def with_seeds(accuracies):
    return f"{percent(accuracies)} [{len(accuracies)}]"


def with_rate(rows):
    edge = ", the grid's edge" * bool(rows.at_edge.any())
    return f"{percent(rows.test_accuracy)} ({rows[RATE].iloc[0]:g}{edge})"


def span(points):
    """The least and the most of some differences."""
    return " to ".join(dict.fromkeys(f"{end:+.1f}" for end in (min(points), max(points))))


def verdict(holds):
    return "Yes" if holds else "No"


def markdown(tables):
    def lines(table):
        table = pd.DataFrame(table).reset_index().fillna("")
        for cells in (table.columns, ["---"] * table.shape[1], *table.to_numpy()):
            yield "| " + " | ".join(map(str, cells)) + " |\n"

    return "\n".join("".join(lines(table)) for table in tables)


def band(panel, rows, x, y, **style):
    """The mean over seeds, in a band from the least to the most."""
    values = rows.groupby(x)[y].agg(["mean", "min", "max"])
    (line,) = panel.plot(values["mean"], **style)
    panel.fill_between(values.index, values["min"], values["max"], color=line.get_color(), alpha=0.15, linewidth=0)
