"""pFedMe against its settings, and against its rivals at an equal number of gradients."""

import pandas as pd
from common import evaluated, final, percent, show, tuned, with_rate

VARIED = {"lam": "algorithm.lam", "server_lr": "server.lr", "sampling": "cohort.size"}
MODELS = {"test_accuracy": "global", "personal_accuracy": "personal"}

rows = final(evaluated())
tables = [
    rows[rows.case == case].groupby(key)[list(MODELS)].agg(percent).rename(f"`{key}` = {{:g}}".format)
    for case, key in VARIED.items()
]
show(pd.concat(tables).rename(columns=MODELS).rename_axis("pFedMe with"))

rivals = rows[rows.case == "equal_gradients"].copy()
personal = rivals.method != "FedAvg"
rivals["merit"] = rivals.personal_validation_accuracy.where(personal, rivals.validation_accuracy)
rivals["test_accuracy"] = rivals.personal_accuracy.where(personal, rivals.test_accuracy)
show(tuned(rivals, by=["method"], on="merit").groupby("method").apply(with_rate).rename("accuracy (rate)"))
