"""Accuracy against the learning rate and mu."""

from common import evaluated, final, percent, show

rows = final(evaluated())
rows["method"] += rows["local.mu"].map(lambda mu: f", mu {mu:g}" if mu else "")
show(rows.groupby(["method", "local.lr"]).test_accuracy.agg(percent).unstack().add_prefix("rate "))
