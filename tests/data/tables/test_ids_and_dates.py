"""Ids, row numbers, dates and amounts are told from the inputs."""

import datetime

import numpy as np
import pandas as pd
import pytest
from table_files import NUMBERS, ROWS, TABLES, VISITS, read, said, save

from mpifed import BadInput

RANDOM = np.random.default_rng(1)
X = VISITS[["age", "dose"]].to_numpy()
IDS = {
    "PatientNo": RANDOM.permutation(9000)[:ROWS],
    "patient_id": [f"P{row // 3:03}" for row in range(ROWS)],
    "Unnamed: 0": np.arange(ROWS),
    "index": np.arange(ROWS) % 30,
    "S.No": np.arange(1, ROWS + 1),
    "ID": [None, *range(1, ROWS)],
    "n": RANDOM.permutation(ROWS),
    "ticket": 5000 + np.arange(ROWS),
}
FEATURES = {
    "NO": RANDOM.uniform(size=ROWS),
    "acid": RANDOM.permutation(9000)[:ROWS],
    "heat_index": RANDOM.integers(60, 110, ROWS),
    "education_num": RANDOM.integers(1, 17, ROWS),
    "platelet_number": RANDOM.permutation(9000)[:ROWS],
    "passenger_num": RANDOM.integers(1, 7, ROWS),
    "region_id": np.arange(ROWS) % 4,
    "year": 1960 + np.arange(ROWS),
    "shift": np.arange(ROWS) % 24,
}


@TABLES
def test_ids_are_left_out_and_features_are_not(kind):
    corpus = read(save(NUMBERS.assign(**IDS, **FEATURES), f"table.{kind}"))
    assert corpus.encoding["inputs"] == ["age", "dose", *FEATURES]
    np.testing.assert_allclose(corpus.x, np.c_[X, *FEATURES.values()], atol=1e-9)
    assert all(name in said(corpus) for name in IDS)
    assert read(f"table.{kind}", features=["PatientNo"]).x[:, 0].tolist() == IDS["PatientNo"].tolist()


def test_a_row_number_is_known_across_small_files_and_cannot_be_the_only_input():
    for first in range(0, ROWS, 6):
        save(NUMBERS[first : first + 6].assign(n=range(6)), f"sites/{first:02}.csv")
    assert (read("sites", "csv", client_per_file=True).x == X).all()
    with pytest.raises(BadInput, match=r"no inputs but n.*data\.features"):
        read(save(NUMBERS[["label"]].assign(n=range(ROWS)), "table.csv"))


def test_the_index_of_pandas_is_no_input():
    NUMBERS.set_index(pd.Index(RANDOM.normal(size=ROWS), name="stamp")).to_parquet("table.parquet")
    corpus = read("table.parquet")
    assert corpus.x.shape == X.shape
    assert "stamp" in said(corpus)


DAYS = pd.date_range("2020-01-01", periods=ROWS)


@pytest.mark.parametrize(
    ("kind", "dates"),
    [
        *(("csv", DAYS.strftime(form)) for form in ("%Y-%m-%d %H:%M", "%d.%m.%Y", "%m/%d/%y", "%b %d, %Y", "%Y%m%d")),
        ("jsonl", [1_600_000_000_000 + 86_400_000 * day for day in range(ROWS)]),
        ("parquet", DAYS),
        ("parquet", [None, *(datetime.date(2020, 1, 1),) * (ROWS - 1)]),
        ("parquet", DAYS - DAYS[0]),
    ],
)
def test_dates_are_refused(kind, dates):
    path = save(NUMBERS.assign(visit_date=dates), f"table.{kind}")
    keys = {"categorical": "auto", "missing": "mean"}
    with pytest.raises(BadInput, match=r"visit_date holds dates.*data\.exclude"):
        read(path, **keys)
    assert read(path, exclude=["visit_date"], **keys).x.shape == X.shape


@pytest.mark.parametrize("form", ["{:,.2f}", "${:.0f}", "{:.1f} kg"])
def test_amounts_are_neither_categories_nor_ids(form):
    path = save(NUMBERS.assign(price=[form.format(1000 + 37.5 * row) for row in range(ROWS)]), "table.csv")
    with pytest.raises(BadInput, match=r"line 2: price is .* looks like an amount"):
        read(path, categorical="auto")
