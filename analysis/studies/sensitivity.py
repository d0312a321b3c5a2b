"""Accuracy against the learning rate and mu."""

from common import RATE, evaluated, final, main, percent


def collect(folder):
    return final(evaluated(folder))[["method", "local.mu", RATE, "seed", "test_accuracy"]]


def tables(results):
    method = results.method + results["local.mu"].map(lambda mu: f", mu {mu:g}" if mu else "")
    yield results.groupby([method.rename("method"), RATE]).test_accuracy.agg(percent).unstack().add_prefix("rate ")


if __name__ == "__main__":
    main(collect, tables)
