"""Which cells are one category, and what very many or very long ones cost."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from table_files import TABLES, read, save

from mpifed import BadInput
from mpifed.data.tables.fitting import fit_columns, fit_columns_like


@pytest.mark.parametrize(
    ("cells", "groups"),
    [
        (["M", "m", "F", "f"], [0, 0, 1, 1]),
        (["250.1", "250.10", "E11", "e11"], [0, 1, 2, 2]),
        (["250.1", "250.10", "038.9", "38.9"], [0, 1, 2, 3]),
        (["250.0", "250.00", "V10"], [0, 1, 2]),
        (["1", "1.0", "1.00", "0.5"], [0, 0, 0, 1]),
        (["1234567890123456", "1234567890123457"], [0, 1]),
    ],
)
def test_which_spellings_are_one_category(cells, groups):
    path = save(pd.DataFrame({"code": cells * 2, "label": [0, 1] * len(cells)}), "table.csv")
    found = read(path, categorical=["code"]).x[: len(cells)].argmax(axis=1)
    assert pd.factorize(found)[0].tolist() == groups


def test_another_table_gets_the_same_codes():
    old = pd.DataFrame({"code": ["250.1", "250.10"], "sex": ["M", "F"], "level": ["0.5", "1"], "label": [0, 1]})
    new = pd.DataFrame({"code": ["250.10"] * 2, "sex": ["m", "f"], "level": ["0.50", "1.0"], "label": [0, 1]})
    keys = {"categorical": ["code", "sex", "level"]}
    encoding = fit_columns(read(save(old, "old.csv"), **keys), np.arange(2)).encoding
    x = fit_columns_like(read(save(new, "new.csv"), **keys), encoding).x
    assert x.tolist() == [[0, 1, 0, 1, 1, 0], [0, 1, 1, 0, 0, 1]]


@pytest.fixture
def peak_megabytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()


@TABLES
def test_one_long_text_takes_little_memory(kind, peak_megabytes):
    path = save(pd.DataFrame({"text": ["so, " * 10_000, *["good"] * 1999], "label": [0, 1] * 1000}), f"table.{kind}")
    assert read(path, text="text", max_length=8).x.shape == (2000, 8)
    with pytest.raises(BadInput, match=r"text has a text of [\d,]+ characters.*data\.exclude"):
        read(path, categorical="auto")
    assert peak_megabytes() < 100  # padded to the longest, the texts take 320


def test_too_many_categories_are_blamed_on_their_column():
    shops = [f"s{row % 9000}" for row in range(31_000)]
    path = save(pd.DataFrame({"shop": shops, "label": [0, 1] * 15_500}), "table.csv")
    with pytest.raises(BadInput, match=r"shop has 9,000 categories.*data\.exclude"):
        read(path, categorical="auto")
