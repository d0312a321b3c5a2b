"""Writing small tables, and reading them as a run does."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_files import cache_entry

from mpifed.data.corpus import open_corpus

ROWS = 60
RANDOM = np.random.default_rng(0)
VISITS = pd.DataFrame(
    {
        "clinic": RANDOM.choice(["A", "B", "C"], ROWS),
        "age": RANDOM.integers(20, 80, ROWS),
        "dose": RANDOM.normal(20, 3, ROWS).round(1),
        "label": np.arange(ROWS) % 2,
    }
)


NUMBERS = VISITS.drop(columns="clinic")


TABLES = pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])


def read(path, kind=None, model=None, **keys):
    data = {"kind": kind or Path(path).suffix[1:], "path": str(path), **keys}
    return open_corpus(cache_entry({"data": data, "model": model or {}, "run": {"dtype": "float64"}}))


def save(frame, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if str(path).endswith(".parquet"):
        frame.to_parquet(path, index=False)
    elif str(path).endswith(".arrow"):
        frame.reset_index(drop=True).to_feather(path)
    elif str(path).endswith(".xlsx"):
        frame.to_excel(path, index=False)
    elif str(path).endswith(".json"):
        frame.to_json(path, orient="records", indent=1)
    elif str(path).endswith(".jsonl"):
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, index=False)
    return path


def write(text, path="table.csv"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return path


def said(corpus):
    return " ".join([*corpus.notes, *corpus.warnings])
