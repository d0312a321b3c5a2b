"""What is peculiar to one format, and could be misread in it."""

import json
from decimal import Decimal
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pytest
from data_files import cache_entry
from pyarrow import parquet
from table_files import ROWS, VISITS, read, write

from mpifed import BadInput
from mpifed.data.tables.fitting import fit_columns

X = VISITS[["age", "dose"]].to_numpy()


def test_a_macs_shadow_of_an_hdf5_file_is_no_data():
    with h5py.File("set_train.h5", "w") as file:
        file["examples/0/pixels"] = X
        file["examples/0/label"] = VISITS.label
    Path("._set_train.h5").write_bytes(b"\0\5\26\7")
    assert len(read(".", "tff").y) == ROWS


def triples():
    return {"train": [([1.0], 0, 1), ([2.0], 1, 0)]}


def test_a_datasets_third_value_is_not_dropped():
    with pytest.raises(BadInput, match="samples of 3 values"):
        cache_entry({"data": {"kind": "python", "factory": f"{__name__}:triples"}})


def test_parquets_decimals_are_numbers():
    doses = [Decimal(f"{dose:.1f}") for dose in VISITS.dose]
    labels = [Decimal(label) for label in VISITS.label.tolist()]
    parquet.write_table(pa.table({"age": VISITS.age, "dose": doses, "label": labels}), "table.parquet")
    corpus = read("table.parquet")
    assert corpus.x.tolist() == X.tolist()
    assert corpus.classes == [0, 1]


@pytest.mark.parametrize("gap", ["NA", None])
def test_a_gap_among_leafs_numbers(gap):
    x = [[1, 2, 3, 4, 5], [3, gap, 3, 4, 5], [5, 8, 3, 4, 5]]
    write(json.dumps({"users": ["a"], "user_data": {"a": {"x": x, "y": [0, 1, 1]}}}), "leaf.json")
    with pytest.raises(BadInput, match=r"user a, sample 1: .*missing.*data\.missing"):
        read("leaf.json", "leaf")
    assert read("leaf.json", "leaf", missing="drop").x.tolist() == [x[0], x[2]]
    assert fit_columns(read("leaf.json", "leaf", missing="mean"), np.arange(3)).x[1].tolist() == [3, 5, 3, 4, 5]
