"""How this folder was written: `PYTHONPATH=CHECKOUT:CHECKOUT/tests python record.py`, with a checkout of c485da0.

Its files are what release 1.0 gives, so they are never written again.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from cases import ALGORITHMS, BLOBS, FLOAT64, MODELS, NOISY, OWN_ALGORITHM
from helpers import ROOT, cli, datasets, run_in, words

HERE = Path(__file__).absolute().parent
WITH_BUFFERS = {
    "data": {"kind": "csv", "path": ROOT / "tests/format_v1/samples.csv", "client": "client"},
    "partition": {"test_fraction": 0.2},
    "model": {"kind": "python", "factory": "small_networks:batch_norm"},
    "server": {"momentum": 0.9},
}
STOPPED = {
    "buffers": {},
    "client_buffers": ALGORITHMS["ditto"],
    "buffered_buffers": ALGORITHMS["fedbuff"] | {"clock": {"step_seconds": [1.0, 0.3, 2.0, 1.1]}},
}


def results(name, folder):
    found = datasets(folder / "trace.h5", "rounds", "updates")
    found |= {f"model/{key}": values for key, values in datasets(folder / "checkpoint.h5", "model").items()}
    return {f"{name}/{path}": values for path, values in found.items()}


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    shutil.copy(HERE.parent / "support/small_networks.py", ".")
    pinned = {}
    for name, case in (ALGORITHMS | OWN_ALGORITHM | MODELS | {"noisy": NOISY}).items():
        pinned |= results(name, run_in(Path(name), BLOBS, case, FLOAT64).folder)
    for name, case in STOPPED.items():
        settings = words(BLOBS, WITH_BUFFERS, case, FLOAT64)
        cli("run", *settings, "--out", name, "--stop-after", 2, status=75)
        shutil.copytree(name, HERE / name, ignore=shutil.ignore_patterns("*.previous.h5"))
        cli("run", *settings, "--out", name)
        pinned |= results(name, Path(name))
    np.savez_compressed(HERE / "results.npz", **pinned)
