"""Ids, row numbers, dates and amounts are told from the inputs."""

import datetime

import numpy as np
import pandas as pd
import pytest
from table_files import NUMBERS, ROWS, TABLES, VISITS, read, said, save

from mpifed import BadInput

pytestmark = pytest.mark.filterwarnings("ignore:The default formatting of datetime")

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


SECONDS = pd.to_timedelta(RANDOM.integers(86_400, size=ROWS), "s")
BIRTHDAYS = pd.date_range("1935-01-01", "2005-01-01", periods=ROWS).normalize()
MOMENTS = {
    "admitted": DAYS,
    "last_run": DAYS + SECONDS + SECONDS / 7001,
    "dob": BIRTHDAYS + SECONDS + SECONDS / 7001,
    "born": BIRTHDAYS + SECONDS,
    "sales_start": DAYS.tz_localize("Asia/Kathmandu"),
    "left": [pd.NaT, *DAYS[1:]],
}


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
@pytest.mark.parametrize("name", MOMENTS)
def test_the_numbers_that_pandas_writes_for_dates_are_refused(name, suffix):
    path = save(NUMBERS.assign(**{name: MOMENTS[name]}), f"table.{suffix}")
    with pytest.raises(BadInput, match=rf"{name} holds dates.*data\.exclude.*data\.features"):
        read(path, "jsonl", missing="mean")
    assert (read(path, "jsonl", exclude=[name]).x == X).all()


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_days_are_known_in_the_other_units_of_pandas(unit):
    NUMBERS.assign(born=BIRTHDAYS).to_json("table.json", date_unit=unit)
    with pytest.raises(BadInput, match="born holds dates"):
        read("table.json", "jsonl")


@TABLES
def test_only_a_few_dates_may_be_categories(kind):
    waves = np.arange(ROWS) % 3
    corpus = read(save(NUMBERS.assign(wave=DAYS[waves]), f"few.{kind}"), categorical=["wave"])
    assert (corpus.x == np.c_[X, np.eye(3)[waves]]).all()
    with pytest.raises(BadInput, match="wave holds dates"):
        read(save(NUMBERS.assign(wave=DAYS), f"many.{kind}"), categorical=["wave"])


def test_large_whole_numbers_in_json_stay_inputs_or_can_be_listed():
    like_dates = RANDOM.integers(10**12, 2 * 10**12, ROWS)
    plain = {
        "bytes_sent": like_dates,
        "gdp": RANDOM.integers(10**3, 3 * 10**6, ROWS) * 10**6,
        "worth": RANDOM.integers(10**12, size=ROWS),
        "population": RANDOM.integers(10**9, 2 * 10**9, ROWS),
        "timeout_ms": RANDOM.integers(1, 30, ROWS) * 86_400_000,
        "flux": like_dates + 0.5,
    }
    assert (read(save(NUMBERS.assign(**plain), "plain.jsonl")).x == np.c_[X, *plain.values()]).all()
    for name in ("assets", "created"):
        path = save(NUMBERS.assign(**{name: like_dates}), f"{name}.jsonl")
        with pytest.raises(BadInput, match=r"data\.features"):
            read(path)
        assert (read(path, features=["age", name]).x[:, 1] == like_dates).all()
    assert (read(save(NUMBERS.assign(assets=like_dates), "table.csv")).x[:, 2] == like_dates).all()


@pytest.mark.parametrize("form", ["{:,.2f}", "${:.0f}", "{:.1f} kg"])
def test_amounts_are_neither_categories_nor_ids(form):
    path = save(NUMBERS.assign(price=[form.format(1000 + 37.5 * row) for row in range(ROWS)]), "table.csv")
    with pytest.raises(BadInput, match=r"line 2: price is .* looks like an amount"):
        read(path, categorical="auto")
