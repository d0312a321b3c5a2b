"""pFedMe against its settings, and against its rivals at an equal number of gradients."""

import pandas as pd
from common import evaluated, final, main, percent, scored, tuned, with_rate

VARIED = {"lam": "algorithm.lam", "server_lr": "server.lr", "sampling": "cohort.size"}
MODELS = {"global_accuracy": "global", "test_accuracy": "personal"}


def collect(folder):
    """A method that has personal models is scored by them."""
    rows = final(evaluated(folder))
    rows["global_accuracy"], personal = rows.test_accuracy, rows.method != "FedAvg"
    rows["validation_accuracy"] = rows.personal_validation_accuracy.where(personal, rows.validation_accuracy)
    rows["test_accuracy"] = rows.personal_accuracy.where(personal, rows.test_accuracy)
    return scored(rows, "case", "method", *VARIED.values(), "global_accuracy")


def tables(results):
    parts = [
        results[results.case == case].groupby(key)[list(MODELS)].agg(percent).rename(f"`{key}` = {{:g}}".format)
        for case, key in VARIED.items()
    ]
    yield pd.concat(parts).rename(columns=MODELS).rename_axis("pFedMe with")
    rivals = tuned(results[results.case == "equal_gradients"], by=["method"])
    yield rivals.groupby("method").apply(with_rate).rename("accuracy (rate)")


if __name__ == "__main__":
    main(collect, tables)
