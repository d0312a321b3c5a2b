"""Folders of tables as people keep them: with copies, other types, and splits and clients in their paths."""

from pathlib import Path

import numpy as np
import pytest
from table_files import NUMBERS, ROWS, TABLES, VISITS, read, said, save, write

from mpifed import BadInput
from mpifed.data.splits import TEST, TRAIN


@TABLES
@pytest.mark.parametrize(
    "copy",
    [".ipynb_checkpoints/a-checkpoint", "__MACOSX/a", "#recycle/a", "a - Copy", "a (1)", "a.bak", "a_backup", "old/a"],
)
def test_a_copy_of_a_table_is_no_data(kind, copy):
    for name in ("a", copy):
        save(NUMBERS, f".hidden/data/{name}.{kind}")
    corpus = read(".hidden/data", kind)
    assert len(corpus.y) == ROWS
    assert copy.partition("/")[0] in said(corpus)


def test_numbered_files_that_differ_and_linked_folders_are_data():
    save(NUMBERS[:10], "data/a.csv")
    save(NUMBERS[10:30], "data/a (1).csv")
    save(NUMBERS[30:], "elsewhere/b.csv")
    Path("data/more").symlink_to(Path("elsewhere").absolute())
    Path("data/loop").symlink_to(Path("data").absolute())
    assert len(read("data", "csv").y) == ROWS


@pytest.mark.parametrize("other", ["c.xlsx", "c.txt", "c.csv.zip", "c.parquet", "c/data.ods"])
@pytest.mark.parametrize("client_per_file", [False, True])
def test_a_table_of_another_type_is_refused_by_name(other, client_per_file):
    save(NUMBERS, "data/a.csv")
    for name in ("README.txt", "LICENSE", "a.xlsx", "plot.png"):
        write("", f"data/{name}")
    assert "LICENSE, README.txt, a.xlsx, plot.png" in said(read("data", "csv", client_per_file=client_per_file))
    write("", f"data/{other}")
    with pytest.raises(BadInput, match=f"also holds {other}"):
        read("data", "csv", client_per_file=client_per_file)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("{}/data", None),
        ("{}/train", "{}/test"),
        ("{}_train", "{}_test"),
        ("train/{}/data", "test/{}/data"),
        ("train_files/{}", "test_tables/{}"),
    ],
)
def test_sites_are_clients_however_their_files_are_laid_out(train, test):
    for number, site in enumerate(["east", "north", "south"]):
        save(NUMBERS[: 10 + number], f"sites/{train.format(site)}.csv")
        if test:
            save(NUMBERS[20:25], f"sites/{test.format(site)}.csv")
    corpus = read("sites", "csv", client_per_file=True)
    assert corpus.names.tolist() == [b"east", b"north", b"south"]
    assert np.bincount(corpus.owner[corpus.split == TRAIN]).tolist() == [10, 11, 12]
    assert (corpus.split == TEST).sum() == (15 if test else 0)


def test_files_and_folders_that_could_both_be_clients_are_refused():
    for name in ("north/jan", "north/feb", "south/jan", "south/feb"):
        save(NUMBERS, f"sites/{name}.csv")
    with pytest.raises(BadInput, match=r"a file or a folder.*data\.client"):
        read("sites", "csv", client_per_file=True)


def test_a_testset_is_not_trained_on():
    save(NUMBERS[:40], "data/trainset.csv")
    save(NUMBERS[40:], "data/TestData.csv")
    assert np.bincount(read("data", "csv").split).tolist() == [40, 0, 20]


@TABLES
def test_the_column_of_a_key_value_folder_is_read(kind):
    for (clinic, label), rows in VISITS.groupby(["clinic", "label"]):
        save(rows[["dose"]], f"data/clinic=test%20{clinic}/level={label + 3}/label={label}/part-0.{kind}")
    corpus = read("data", kind, client="clinic")
    expected = VISITS.sort_values(["clinic", "label"], kind="stable")
    assert corpus.x.tolist() == np.c_[expected.dose, expected.label + 3].tolist()
    assert corpus.y.tolist() == expected.label.tolist()
    assert corpus.names.tolist() == [b"test A", b"test B", b"test C"]
