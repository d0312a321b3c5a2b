"""What reading costs: how time and memory grow with the rows, a tidy CSV beside pandas, and a set as large as rcv1.

python benchmarks/reading.py [--rows 20000] [--repeats 5] [growth] [pandas] [rcv1]

To read a file is to get all samples out of its reader. To convert it is also to check and hash them, and to write them
into an empty cache. Times are taken once the libraries are loaded, and memory is how far a process's peak rises.
"""

import argparse
import ctypes
import gc
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import mpifed
from mpifed.data.cache import prepare
from mpifed.data.conversion.sources import source_of
from mpifed.data.recipe import Recipe

FEATURES = 20
RCV1_ROWS = 700_000
RCV1_FEATURES = 47_236
RCV1_WORDS = 73
ROWS_AT_ONCE = 10_000


def table(rows, decimals=6):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, FEATURES)).round(decimals)
    return pd.DataFrame(x).add_prefix("f").assign(label=random.integers(3, size=rows))


def write_libsvm(rows, path, features=RCV1_FEATURES, words=RCV1_WORDS):
    """Each row has one word from each of equal stretches of the vocabulary."""
    random = np.random.default_rng(0)
    stretch = features // words
    line = "%d" + " %d:0.%08d" * words + "\n"
    with path.open("w") as file:
        for first in range(0, rows, ROWS_AT_ONCE):
            numbers = random.integers(10**7, size=(min(rows - first, ROWS_AT_ONCE), 1 + 2 * words))
            numbers[:, 1::2] = numbers[:, 1::2] % stretch + stretch * np.arange(words) + 1 + features % words
            numbers[:, 0] = numbers[:, 1] % 2
            file.writelines(line % tuple(row) for row in numbers.tolist())


def write_text(rows, path):
    words = np.random.default_rng(0).integers(5000, size=(rows, FEATURES))
    path.write_text("".join(" ".join(f"w{word}" for word in row[: 5 + row[0] % 15]) + "\n" for row in words.tolist()))


WRITERS = {
    "csv": lambda rows, path: table(rows).to_csv(path, index=False),
    "csv.gz": lambda rows, path: table(rows).to_csv(
        path, index=False, compression={"method": "gzip", "compresslevel": 1}
    ),
    "xlsx": lambda rows, path: table(rows // 10).to_excel(path, index=False),
    "json": lambda rows, path: table(rows).to_json(path, orient="records"),
    "parquet": lambda rows, path: table(rows).to_parquet(path),
    "arrow": lambda rows, path: table(rows).to_feather(path),
    "svm": write_libsvm,
    "txt": write_text,
}
"""A workbook gets a tenth of the rows, since writing it is slow."""


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def converting(path):
    """Return the seconds of one conversion."""
    recipe = Recipe.of(mpifed.Experiment(data={"path": path}))
    with tempfile.TemporaryDirectory() as cache:
        os.environ["MPIFED_CACHE"] = cache
        return timed(prepare, recipe)


def reading(path):
    return timed(lambda: list(source_of(Recipe.of(mpifed.Experiment(data={"path": path, "kind": "csv"}))).read()))


def peak_bytes():
    """The kernel's own count would include the parent's memory."""
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return 1024 * int(line.split()[1])


def memory_of_converting(warm_up, path):
    converting(warm_up)
    # What the warm-up has freed would hide the first megabytes, and so make linear growth look steeper.
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # It resets the peak.
    before = peak_bytes()
    converting(path)
    return peak_bytes() - before


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def growth(folder, rows, repeats):
    for suffix, write in WRITERS.items():
        tiny, small, large = (folder / f"{count}.{suffix}" for count in (500, rows, 10 * rows))
        for path in (tiny, small, large):
            write(int(path.name.partition(".")[0]), path)
        converting(small)
        times = [(converting(small), converting(large)) for _ in range(repeats)]
        ratio = statistics.median(long / short for short, long in times)
        little, much = (in_a_new_process(memory_of_converting, tiny, path) for path in (small, large))
        print(
            f"{suffix}: ten times the rows take {ratio:.1f} times the time ({min(long for _, long in times):.2f} s) "
            f"and {much / little:.1f} times the memory ({much / 1e6:.0f} MB, for {large.stat().st_size / 1e6:.0f} MB)"
        )
        yield ratio <= 12 and much <= 10 * little


def beside_pandas(folder, rows, repeats):
    plain = table(10 * rows)
    tables = {
        "6 decimals": plain,
        "all digits": table(10 * rows, decimals=20),
        "words as labels": plain.assign(label=np.array(["cat", "dog", "eel"])[plain.label]),
        "784 pixels": pd.DataFrame(np.random.default_rng(0).integers(256, size=(rows, 784))).assign(label=plain.label),
    }
    for name, content in tables.items():
        path = folder / "tidy.csv"
        content.to_csv(path, index=False)
        converting(path)
        times = np.array([(timed(pd.read_csv, path), reading(path), converting(path)) for _ in range(repeats)])
        _, read, converted = np.median(times / times[:, :1], axis=0)
        print(
            f"A CSV with {name}: read in {read:.2f} and converted in {converted:.2f} times the time of "
            f"pandas.read_csv ({times[:, 0].min():.2f} s)"
        )
        yield read <= 2


def train(path):
    os.environ["MPIFED_CACHE"] = str(path.parent / "cache")
    partition = {"kind": "dirichlet", "alpha": 1.0, "clients": 20, "test_fraction": 0.02}
    experiment = mpifed.Experiment(
        rounds=1, data={"path": path}, partition=partition, work={"kind": "steps", "steps": 10}
    )
    conversion = timed(prepare, Recipe.of(experiment))
    training = timed(lambda: mpifed.run(experiment, out=path.parent / "run"))
    return conversion, training, peak_bytes()


def rcv1(folder, rows, repeats):
    path = folder / "rcv1.svm"
    write_libsvm(RCV1_ROWS, path)
    conversion, training, peak = in_a_new_process(train, path)
    print(
        f"{RCV1_ROWS:,} rows of {RCV1_FEATURES:,} features ({path.stat().st_size / 1e6:.0f} MB): converted in "
        f"{conversion:.0f} s, one round with its checks in {training:.0f} s, and at most {peak / 1e9:.2f} GB of memory"
    )
    yield peak < 4e9


if __name__ == "__main__":
    parts = {"growth": growth, "pandas": beside_pandas, "rcv1": rcv1}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="PART")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        are_met = [is_met for part in given.parts for is_met in parts[part](Path(scratch), given.rows, given.repeats)]
    sys.exit(None if all(are_met) else "A bound is missed.")
