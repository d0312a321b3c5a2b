"""How this folder was written: `python record.py`, with release 2.0.0.

Each run holds state that no earlier release stored. The files are what that release gives, and are never written again.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import mpifed

HERE = Path(__file__).absolute().parent
EVERY_RUN = [
    "rounds=8",
    *("data.kind=csv", "data.path=samples.csv", "data.label=label", "data.client=client"),
    *("model.kind=mlp", "model.hidden=[4]", "local.batch_size=4", "work.epochs=1"),
    *("clock.step_seconds=[1, 0.3, 2, 1.1, 0.7, 3]", "clock.compute_watts=2", "clock.radio_watts=1"),
    *("partition.test_fraction=0.2", "run.dtype=float64", "run.device=cpu"),
]
RUNS = {
    "hierarchy": ["topology.kind=hierarchy", "topology.edges=2", "topology.edge_rounds=2", "server.momentum=0.9"],
    "gossip": ["topology.kind=gossip", "topology.graph=ring"],
    "clusters": [
        *("topology.kind=clusters", "topology.count=2", "server.momentum=0.9"),
        *("partition.validation_fraction=0.2", "run.keep_best=true"),
    ],
    "compass_ca2fl": ["cohort.kind=compass", "cohort.min_steps=1", "cohort.max_steps=4", "algorithm.kind=ca2fl"],
    "asynchronous_diloco": [
        *("cohort.kind=buffered", "cohort.concurrency=4", "cohort.buffer=1", "algorithm.kind=fedavg"),
        *("local.kind=adamw", "local.keep_state=true", "server.kind=nesterov", "server.delay=3"),
    ],
    "periodic_fedrolex": [
        *("cohort.kind=periodic", "cohort.concurrency=5", "cohort.seconds=4"),
        *("capacity.kind=fedrolex", "capacity.levels=[1, 0.5]", "capacity.assign=speed"),
    ],
}


def write_samples(file):
    random = np.random.default_rng(0)
    client = np.repeat(np.arange(6), [11, 17, 9, 22, 14, 10])
    label = random.integers(3, size=len(client))
    a, b = (label * slope + random.normal(size=len(client)) for slope in (1, -0.5))
    pd.DataFrame({"a": a, "b": b, "label": label, "client": client}).round(2).to_csv(file, index=False)


def launch(folder, name, *flags):
    command = [sys.executable, "-m", "mpifed", "run", *EVERY_RUN, *RUNS[name], "--out", name, "--quiet", *flags]
    return subprocess.run(command, cwd=folder, check=False).returncode


with tempfile.TemporaryDirectory() as scratch:
    write_samples(HERE / "samples.csv")
    shutil.copy(HERE / "samples.csv", scratch)
    for name in RUNS:
        assert launch(scratch, name, "--stop-after", "4") == 75
        shutil.copytree(Path(scratch, name), HERE / name, ignore=shutil.ignore_patterns("*.previous.h5"))
        assert launch(scratch, name) == 0
        finished = mpifed.read_trace(Path(scratch, name))
        finished.rounds.to_csv(HERE / name / "rounds.csv", index=False)
        finished.updates.to_csv(HERE / name / "updates.csv", index=False)
