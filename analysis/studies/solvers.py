"""FedNova's Table 1. It also reads the runs of jobs/cifar10_vgg11.toml."""

from common import evaluated, final, percent, show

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

rows = final(evaluated())
rows["solver"] = rows.case.map(SOLVERS)
epochs = rows["work.epochs.high"].notna().map({False: "2 epochs", True: "2..5 epochs"})
rows["column"] = epochs + (rows.method == "FedNova").map({False: ", averaged", True: ", FedNova"})
table = rows.groupby(["solver", "column"]).test_accuracy.agg(percent).unstack()
show(table.reindex(dict.fromkeys(SOLVERS.values())).iloc[:, [1, 0, 3, 2]])
