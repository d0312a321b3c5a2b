"""Accuracy against simulated time, with nothing but h5py and matplotlib.

python analysis/plot_with_h5py.py accuracy.pdf runs/demo/*/trace.h5
"""

import json
import math
import sys

import h5py
import matplotlib.pyplot as plt

plt.style.use("tableau-colorblind10")
for path in sys.argv[2:]:
    with h5py.File(path, "r") as trace:
        config = json.loads(trace.attrs["config"])
        time, accuracy = trace["rounds/sim_time"][:], trace["rounds/test_accuracy"][:]
    evaluated = [not math.isnan(value) for value in accuracy]
    plt.plot(time[evaluated], accuracy[evaluated], label=f"{config['algorithm']['kind']}, seed {config['seed']}")
plt.xlabel("simulated time (s)")
plt.ylabel("test accuracy")
plt.legend()
plt.savefig(sys.argv[1])
