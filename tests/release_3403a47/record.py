"""How this folder was written: `PYTHONPATH=CHECKOUT:TESTS python record.py`, with a checkout of 3403a47.

Its files are what that release gives, so they are never written again.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from cases import BLOBS, FLOAT64, RARE_WORDS, SINCE_THE_FIRST_RELEASE
from helpers import cli, datasets, run_in, words

HERE = Path(__file__).absolute().parent
STOPPED = ("table_held_out", "words_held_out", "next_characters")


def results(name, folder):
    found = datasets(folder / "trace.h5", "rounds", "updates")
    found |= {f"model/{key}": values for key, values in datasets(folder / "checkpoint.h5", "model").items()}
    # Few arrays keep the file small.
    listing = [f"{path} {values.size}" for path, values in found.items()]
    joined = np.concatenate([values.ravel() for values in found.values()], dtype=np.float64)
    return {f"{name}/listing": np.array(listing, "S"), f"{name}/values": joined}


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    pinned = {}
    for name, layers in SINCE_THE_FIRST_RELEASE.items():
        if name in STOPPED:
            cli("run", *words(*layers, FLOAT64), "--out", name, "--stop-after", 2, status=75)
            shutil.copytree(name, HERE / name, ignore=shutil.ignore_patterns("*.previous.h5"))
        pinned |= results(name, run_in(Path(name), *layers, FLOAT64).folder)
    np.savez_compressed(HERE / "results.npz", **pinned)
    cli("run", *words(BLOBS, RARE_WORDS, FLOAT64), "--out", "rare_words", "--stop-after", 2, status=75)
    shutil.copytree("rare_words", HERE / "rare_words", ignore=shutil.ignore_patterns("*.previous.h5"))
    np.savez_compressed(HERE / "rare_words.npz", **run_in(Path("rare_words"), BLOBS, RARE_WORDS, FLOAT64).model)
