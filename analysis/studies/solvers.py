"""FedNova's Table 1. It also reads the runs of jobs/cifar10_vgg11.toml."""

from common import evaluated, final, main, percent, refuse_other_runs

from mpifed.storage.reading import read_header

SOLVERS = {
    "plain": "plain",
    "momentum": "momentum",
    "fedprox": "proximal",
    "proximal_fednova": "proximal",
    "scaffold": "variance-reduced",
    "variance_reduced": "variance-reduced",
    "variance_reduced_momentum": "variance-reduced, with momentum",
    "server_momentum": "server momentum",
    "hybrid_momentum": "server and local momentum",
}
COLUMNS = [f"{work}, {rule}" for work in ("2 epochs", "2..5 epochs") for rule in ("averaged", "FedNova")]


def work_of(epochs):
    return "{low}..{high} epochs".format(**epochs) if isinstance(epochs, dict) else f"{epochs:g} epochs"


def collect(folder):
    rows = final(evaluated(folder))
    rows["solver"] = rows.case.map(SOLVERS)
    rows["work"] = rows.epochs.map(work_of)
    rows["rule"] = rows.method.where(rows.method == "FedNova", "averaged")
    return rows[["solver", "work", "rule", "seed", "test_accuracy"]]


def tables(results):
    table = results.groupby(["solver", results.work + ", " + results.rule]).test_accuracy.agg(percent).unstack()
    yield table.reindex(dict.fromkeys(SOLVERS.values()), columns=COLUMNS)


def check(folder, job, settings):
    """The VGG-11 job is too long to wait for, so its table shows the runs that are there."""
    trace = next(folder.glob("*/trace.h5"), None)
    if trace is None or read_header(trace).config["data"]["kind"] != "cifar10":
        refuse_other_runs(folder, job, settings)


if __name__ == "__main__":
    main(collect, tables, check=check)
