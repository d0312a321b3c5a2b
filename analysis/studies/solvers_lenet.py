"""The first cell of FedNova's Table 1, with LeNet on Fashion-MNIST."""

from common import evaluated, final, main, percent


def collect(folder):
    return final(evaluated(folder))[["method", "seed", "test_accuracy"]]


def tables(results):
    yield results.groupby("method").test_accuracy.agg(percent).rename("LeNet, plain, 2 epochs")


if __name__ == "__main__":
    main(collect, tables)
