"""The first row of FedNova's Table 1, with LeNet."""

from common import evaluated, final, percent, show

show(final(evaluated()).groupby("method").test_accuracy.agg(percent).rename("LeNet, plain, 2 epochs"))
