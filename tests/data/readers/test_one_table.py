"""One table gives the same bits in every format, and however people save it."""

import bz2
import datetime
import gzip
import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from data_files import cache_entry
from other_formats import save_to_disk, with_results
from table_files import ROWS, VISITS, said, save, write

from mpifed import BadInput
from mpifed.data.corpus import open_corpus
from mpifed.data.readers.mnist import read_idx
from mpifed.formats import bodies, compression

TABLE = VISITS.sort_values("clinic", kind="stable").reset_index(drop=True)
TABLE = TABLE.assign(dose=(TABLE.dose / 7).round(9), ward=np.array(["east wing", "Süd"])[TABLE.age % 2])
RECORDS = TABLE.to_dict("records")
LSTM = {"kind": "lstm", "task": "tokens"}
ANSWERS = {"prompt": "prompt", "answer": "answer"}


def read(path, **keys):
    """No kind is named, so the path must make it plain."""
    data = {"path": str(path), "client": "clinic", "categorical": ["ward"], **keys}
    return open_corpus(cache_entry({"data": data, "run": {"dtype": "float64"}}))


def bits(corpus):
    return corpus.digest, corpus.identity.tobytes(), corpus.encoding, corpus.classes


def compressed(name, module, suffix):
    Path(f"{name}.{suffix}").write_bytes(module.compress(Path(save(TABLE, name)).read_bytes()))
    Path(name).unlink()
    return f"{name}.{suffix}"


def as_json(content):
    return write(json.dumps(content, indent=1), "table.json")


WAYS = {
    **{suffix: lambda suffix=suffix: save(TABLE, f"t.{suffix}") for suffix in ("xlsx", "json", "parquet", "arrow")},
    "gzip": lambda: compressed("t.csv", gzip, "gz"),
    "bzip2": lambda: compressed("t.jsonl", bz2, "bz2"),
    "xz_in_a_folder": lambda: Path(compressed("set/t.csv", lzma, "xz")).parent,
    "save_to_disk": lambda: save_to_disk(TABLE, "set"),
    "blanks": lambda: write(TABLE.to_csv(sep=" ", index=False).replace(" 1 ", " \t 1   "), "t.txt"),
    "blanks_of_r": lambda: write(TABLE.to_csv(sep=" ", index_label=False, quoting=2), "t.dat"),
    "blanks_of_numpy": lambda: Path(write("# " + TABLE.to_csv(sep=" ", index=False), "set/t.txt")).parent,
    **{
        orient: lambda orient=orient: write(TABLE.to_json(orient=orient), "t.json")
        for orient in ("columns", "index", "split", "table")
    },
    "lists": lambda: as_json(TABLE.to_dict("list")),
    "under_a_key": lambda: as_json({"version": 2, "authors": [{"name": "Zoë"}], "result": {"rows": RECORDS}}),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_saving(way):
    assert bits(read(WAYS[way]())) == bits(read(save(TABLE, "plain.csv")))


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_an_accent_may_be_stored_apart_from_its_letter(suffix):
    table = TABLE.assign(ward=[*TABLE.ward[:30].str.normalize("NFD"), *TABLE.ward[30:]])
    assert read(save(table, f"t.{suffix}"), label="ward", categorical=[]).classes == ["Süd", "east wing"]


def test_an_amount_among_numbers_is_no_category():
    with pytest.raises(BadInput, match=r"line 2: dose is '1,846.16'.* without thousands marks"):
        read(save(TABLE.assign(dose=["1,846.16", *TABLE.dose[1:]]), "t.csv"))


def test_large_and_small_csv_files_are_read_alike(monkeypatch):
    """Large ones go through pandas. Quotes send a file through Python's own csv module and floats."""
    table = TABLE.assign(dose=np.random.default_rng(0).lognormal(0, 9, ROWS))
    text = "Visits\n" + table.replace("Süd", "south").to_csv(index=False).replace("\n", "\n\n", 2)
    for keys in ({}, {"categorical": [], "exclude": ["ward"]}):
        expected = bits(read(write(text.replace("south", '"south"'), "quoted.csv"), **keys))
        for name, size, end in (("small.csv", 10**9, "\n"), ("large.csv", 0, "\n"), ("windows.csv", 0, "\r\n")):
            monkeypatch.setattr(bodies, "LARGE", size)
            assert bits(read(write(text.replace("\n", end), name), **keys)) == expected
    with pytest.raises(BadInput, match=f"line {ROWS + 5}: the client is 'NA'"):
        read(write(text + "NA,1,2,1,Süd\n"))


def workbook_by_hand():
    """A title, a header of two rows, merged clinics, formulas, dates, a total, a footnote and other sheets."""
    book = openpyxl.Workbook()
    book.create_sheet("Codebook").append(["clinic", "label", "ward"])
    sheet = book.create_sheet("Visits")
    sheet.append(["Visits in spring"])
    sheet.append([])
    sheet.append([None, "clinic", "Measured", None, "label", "ward", "seen\non"])
    sheet.append([None, None, "age", "dose"])
    for merged in ("A1:G1", "C3:D3", "B3:B4", "E3:E4", "F3:F4", "G3:G4"):
        sheet.merge_cells(merged)
    for _, visits in TABLE.groupby("clinic"):
        for row in visits.itertuples():
            day = datetime.date(2020, 1, 1) + datetime.timedelta(row.Index)
            sheet.append([None, row.clinic, f"={row.age}*1", row.dose, row.label, row.ward, day])
        sheet.merge_cells(f"B{sheet.max_row - len(visits) + 1}:B{sheet.max_row}")
        sheet.append([None, " "])
    sheet.append([None, "Total", "=SUM(C5:C66)", TABLE.dose.sum()])
    sheet.append([])
    sheet.append(["Source: the wards' books"])
    sheet["K200"].number_format = "0.0"
    book.copy_worksheet(sheet).sheet_state = "hidden"
    book.save("visits.xlsx")


def test_a_workbook_as_people_make_it():
    workbook_by_hand()
    with pytest.raises(BadInput, match=r"sheet Visits, row 5: age is a formula.*Open and save"):
        read("visits.xlsx", exclude=["seen on"], missing="mean")
    with_results("visits.xlsx", [*TABLE.age, TABLE.age.sum()] * 2)
    with pytest.raises(BadInput, match="seen on holds dates"):
        read("visits.xlsx")
    corpus = read("visits.xlsx", exclude=["seen on"])
    assert bits(corpus) == bits(read(save(TABLE, "plain.csv")))
    for named in ("the sheet Codebook, Visits Copy.", "header: row 1, 3.", "rows: row 68.", "table: row 70."):
        assert named in said(corpus)


def test_several_tables_in_a_file():
    def workbook(**sheets):
        with pd.ExcelWriter("t.xlsx") as writer:
            for name, rows in sheets.items():
                rows.to_excel(writer, sheet_name=name, index=False)
        return "t.xlsx"

    expected = bits(read(save(TABLE.assign(part=["train"] * 50 + ["test"] * 10), "t.csv"), split="part"))
    assert bits(read(workbook(Train=TABLE[:50], Test=TABLE[50:], all=TABLE))) == expected
    assert bits(read(as_json({"train": RECORDS[:50], "test": RECORDS[50:]}))) == expected
    with pytest.raises(BadInput, match="several keys: raw, clean"):
        read(as_json({"raw": RECORDS, "clean": RECORDS}))
    with pytest.raises(BadInput, match=r"several sheets.*: raw, clean. Name one as data.sheet"):
        read(workbook(raw=TABLE[:50], clean=TABLE[50:]))
    with pytest.raises(BadInput, match="no sheet named 1"):
        read("t.xlsx", sheet=1)
    assert [len(read("t.xlsx", sheet=sheet).y) for sheet in ("Clean", ["raw", "clean"])] == [10, 60]


def test_only_the_listed_shards_of_a_saved_set_are_data():
    shard = Path(save_to_disk(TABLE, "set/train"), "data-00001-of-00002.arrow")
    save(TABLE[::-1], "set/train/cache-5f1e.arrow")
    assert len(read("set").y) == ROWS and "cache-5f1e.arrow" in said(read("set"))
    shard.unlink()
    with pytest.raises(BadInput, match=r"00001-of-00002\.arrow is missing"):
        read("set")


@pytest.mark.parametrize("suffix", ["csv.gz", "xlsx", "json", "arrow"])
def test_a_copy_is_told_by_its_rows(suffix):
    save(TABLE[:30], f"set/a.{suffix}")
    for rows, count in ((TABLE[5:31], 30), (TABLE[30:], ROWS)):
        save(rows, f"set/a - Copy.{suffix}")
        assert len(read("set").y) == count


def test_compressed_files_of_a_folder_are_clients_and_copies():
    for name, rows in TABLE.groupby("clinic"):
        save(rows.drop(columns="clinic"), f"set/{name}.csv.gz")
    Path("set/A.csv").write_bytes(gzip.decompress(Path("set/A.csv.gz").read_bytes()))
    assert bits(read("set", client=None, client_per_file=True)) == bits(read(save(TABLE, "plain.csv")))
    shutil.copy("set/A.csv.gz", "set/D.csv.gz")
    assert len(read("set", client=None).y) == ROWS


def test_what_would_fill_the_memory_is_refused(monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "label"
    book.save("far.xlsx")
    with pytest.raises(BadInput, match="spans 17,179,869,184 cells"):
        read("far.xlsx")
    monkeypatch.setattr(compression, "_ALWAYS_ALLOWED_BYTES", 0)
    Path("bomb.csv.gz").write_bytes(gzip.compress(b"0,0\n" * 10**6))
    with pytest.raises(BadInput, match=r"unpacks to over \d+ kB"):
        read("bomb.csv.gz")
    with pytest.raises(BadInput, match="unpacks to over"):
        read_idx(Path("bomb.csv.gz"), 1)
    np.savez_compressed("zeros.npz", x=np.zeros((4, 10**5)), y=np.arange(4) % 2)
    assert len(open_corpus(cache_entry({"data": {"path": "zeros.npz"}})).y) == 4
    monkeypatch.setattr(compression, "_MOST_BYTES", 10**6)
    with pytest.raises(BadInput, match=r"unpacks to over 1(\.0)? MB"):
        cache_entry({"data": {"path": "zeros.npz"}})


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
@pytest.mark.parametrize("cell", [0.0, "a long text " * 100], ids=["numbers", "texts"])
def test_typed_tables_have_a_limit_too(monkeypatch, suffix, cell):
    rows = 10**5 if cell == 0 else 2000
    table = pd.DataFrame({"x": [cell] * rows, "label": np.arange(rows) * 2 // rows})
    (table.to_parquet if suffix == "parquet" else table.to_feather)(f"t.{suffix}", compression="zstd")
    monkeypatch.setattr(compression, "_MOST_BYTES", 10**6)
    with pytest.raises(BadInput, match=r"unpacks to over [\d.]+ MB"):
        cache_entry({"data": {"path": f"t.{suffix}", "text": "x" if cell else None}})


def test_splits_may_hold_columns():
    expected = bits(read(as_json({"train": RECORDS[:30], "test": RECORDS[30:]})))
    for orient in ("list", "dict"):
        splits = {"train": TABLE[:30].to_dict(orient), "test": TABLE[30:].to_dict(orient)}
        assert bits(read(as_json(splits))) == expected


def texts_in(path, **keys):
    corpus = open_corpus(cache_entry({"data": {"path": path, "tokenizer": "characters", **keys}, "model": LSTM}))
    return ["".join(corpus.encoding["vocabulary"][token] for token in row if token) for row in corpus.x]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json", "parquet"])
def test_an_instruction_keeps_its_blanks(suffix):
    table = pd.DataFrame({"prompt": ["Peru?\n", " def f():\n"], "answer": [" Lima", "    pass\n"]})
    assert texts_in(save(table, f"t.{suffix}"), **ANSWERS) == ["Peru?\n Lima", " def f():\n    pass\n"]


def test_padding_is_no_part_of_an_instruction():
    assert texts_in(write("prompt, answer\nPeru?,  Lima\n"), **ANSWERS) == ["Peru?Lima"]
    assert texts_in(write('prompt,answer\nPeru? , "Lima, yes"\n'), **ANSWERS) == ["Peru? Lima, yes"]


def test_a_shells_backslash_is_no_line_break():
    with pytest.raises(BadInput, match="a backslash and an n, but no line break"):
        texts_in(write("q,answer\nPeru?,Lima\n"), prompt=r"{q}\nA:", answer="answer")


def test_a_float32_stands_in_a_prompt_with_its_own_digits():
    table = pd.DataFrame({"prompt": np.float32([0.1, 2]), "answer": ["a", "b"]})
    assert texts_in(save(table, "t.parquet"), **ANSWERS) == ["0.1a", "2b"]


@pytest.mark.parametrize(("remark", "expected"), [(None, ["a", "b", "c"]), ("odd", ["a", "b"])])
def test_texts_below_an_empty_row_are_no_footnotes_if_they_look_like_the_others(remark, expected):
    table = pd.DataFrame({"text": ["a.", "b.", None, "c."], "remark": ["odd", remark, None, None]})
    assert texts_in(save(table, "t.xlsx"), text="text") == expected
