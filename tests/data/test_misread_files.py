"""Files as people really keep them: each is read as its author meant it, or refused with the cause."""

import datetime
import json
import shutil
import tracemalloc
from decimal import Decimal
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from data_files import cache_entry
from PIL import Image
from pyarrow import parquet
from table_files import NUMBERS, RANDOM, ROWS, TABLES, VISITS, read, said, save, write

from mpifed import BadInput
from mpifed.data.splits import LEFT_OUT, TEST, TRAIN, VALIDATION
from mpifed.data.tables.fitting import fit_columns, fit_columns_like

X = VISITS[["age", "dose"]].to_numpy()


def labelled(labels):
    return save(pd.DataFrame({"a": 0.5, "label": labels}), "table.csv")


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


def test_a_macs_shadow_of_an_hdf5_file_is_no_data():
    with h5py.File("set_train.h5", "w") as file:
        file["examples/0/pixels"], file["examples/0/label"] = X, VISITS.label
    Path("._set_train.h5").write_bytes(b"\0\5\26\7")
    assert len(read(".", "tff").y) == ROWS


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


AGE, DOSE = X.sum(axis=0)


@pytest.mark.parametrize(
    "rows",
    [
        f"Total,{AGE:.0f},{DOSE:.1f},30",
        f'Grand total:,"{AGE:,.0f}","{DOSE:,.1f}",',
        f",{AGE / ROWS:.2f},{DOSE / ROWS:.0f},",
        f"Summe,{AGE:.0f},{DOSE:.1f},30\n\nAverage,{AGE / ROWS:.1f},{DOSE / ROWS:.3f},0.5",
    ],
)
def test_a_total_row_is_left_out_and_named(rows):
    corpus = read(write(f"{VISITS.to_csv(index=False)}{rows}\n"), client="clinic")
    assert corpus.x.tolist() == X.tolist()
    assert f"line {ROWS + 2}" in said(corpus)


@TABLES
def test_subtotals_are_left_out_too(kind):
    pieces = []
    for clinic, rows in VISITS.groupby("clinic"):
        pieces += [rows, rows.sum().to_frame().T.assign(clinic=f"{clinic} total")]
    pieces.append(VISITS.sum().to_frame().T.assign(clinic="Total"))
    corpus = read(save(pd.concat(pieces).infer_objects(), f"table.{kind}"), client="clinic")
    assert corpus.names.tolist() == [b"A", b"B", b"C"]
    assert len(corpus.y) == ROWS


def test_a_last_row_that_only_resembles_a_total_is_a_sample():
    assert b"Total" in read(write(f"{VISITS.to_csv(index=False)}Total,33,11.5,1\n"), client="clinic").names
    assert len(read(write("a,label\n1,poor\n2,average\n3,good\n2,average\n")).y) == 4
    assert len(read(write("text,label\ngood,1\nbad,0\nfine,1\nnot bad at all,1\n"), text="text").y) == 4


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("closing", ["", 'the end"', 'six " long'])
def test_a_lone_quote_swallows_no_rows(separator, closing):
    texts = ["fine", '"so it began', "well", "so so", closing or "last", "over"]
    lines = [f"text{separator}label", *(f"{text}{separator}{row % 2}" for row, text in enumerate(texts))]
    path = write("\n".join(lines))
    if separator == "," and closing.endswith('"'):  # by CSV's rules, this is also one valid cell
        with pytest.raises(BadInput, match="line 3: a quote opens a cell"):
            read(path, text="text")
        return
    corpus = read(path, text="text", tokenizer="characters")
    assert (corpus.x > 0).sum(axis=1).tolist() == list(map(len, texts))


@pytest.mark.parametrize("separator", ["\t", ","])
def test_proper_quotes_still_enclose_line_breaks(separator):
    texts = ["Dear you,\nhello, again", 'a "b"', '"c', "d"]
    pd.DataFrame({"label": [0, 1, 0, 1], "text": texts}).to_csv("table.csv", sep=separator, index=False)
    corpus = read("table.csv", text="text", tokenizer="characters")
    assert (corpus.x > 0).sum(axis=1).tolist() == list(map(len, texts))


def test_a_repeated_header_is_no_sample():
    corpus = read(write("text,label\ngood,yes\ntext,label\nbad,no\n"), text="text")
    assert corpus.classes == ["no", "yes"]


@pytest.mark.parametrize("other", ["c.xlsx", "c.txt", "c.csv.gz", "c.parquet", "c/data.ods"])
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


@pytest.mark.parametrize("classes", [["cat", "dog"], [0, 1]])
def test_a_gap_is_no_class(classes):
    corpus = read(labelled([*classes, "NA", *classes, "?"]))
    assert corpus.classes == classes
    assert (corpus.split == TRAIN).sum() == 4
    assert "line 4" in said(corpus)


def test_words_for_gaps_that_are_meant_as_classes():
    assert read(labelled(["none", "mild", "+", "-"])).classes == ["+", "-", "mild", "none"]
    corpus = read(labelled(["?", "NA", "EU"]), classes=["EU", "NA"])
    assert corpus.split.tolist() == [LEFT_OUT, TRAIN, TRAIN]


def test_two_spellings_are_one_class_and_one_client():
    frame = pd.DataFrame({"a": 0.5, "label": ["very good", "very_good", "bad", "bad"]})
    corpus = read(save(frame.assign(site=["Clinic A", "clinic a", "7", "7.0"]), "table.csv"), client="site")
    assert corpus.y.tolist() == [1, 1, 0, 0]
    assert corpus.owner.tolist() == [1, 1, 0, 0]
    assert len(read(save(frame.assign(site=["1.1", "1.10", "007", "7"]), "table.csv"), client="site").names) == 4
    with pytest.raises(BadInput, match="line 4: the client is 'NA'"):
        read(save(frame.assign(site=["a", "b", "NA", "a"]), "table.csv"), client="site")


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        (1000 + 37 * np.arange(400), r"400 classes.*model\.task"),
        ([f"${price}" for price in range(400)], r"400 classes.*model\.task"),
        ([-1, 0, 1, 2], r"-1 may be a class.*data\.classes"),
        ([0, 1, 2, "unknown", "unknown"], r"'unknown' is no number.*data\.classes"),
        (["Y", "y", "N"], "'y' looks like 'Y'"),
    ],
)
def test_labels_with_two_readings_are_refused(labels, reason):
    with pytest.raises(BadInput, match=reason):
        read(labelled(labels))


def test_the_task_settles_whether_many_labels_are_classes():
    assert read(labelled(37 * np.arange(400)), model={"task": "classification"}).outputs == 400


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


@TABLES
def test_the_column_of_a_key_value_folder_is_read(kind):
    for (clinic, label), rows in VISITS.groupby(["clinic", "label"]):
        save(rows[["dose"]], f"data/clinic=test%20{clinic}/level={label + 3}/label={label}/part-0.{kind}")
    corpus = read("data", kind, client="clinic")
    expected = VISITS.sort_values(["clinic", "label"], kind="stable")
    assert corpus.x.tolist() == np.c_[expected.dose, expected.label + 3].tolist()
    assert corpus.y.tolist() == expected.label.tolist()
    assert corpus.names.tolist() == [b"test A", b"test B", b"test C"]


@pytest.mark.parametrize("gap", ["NA", None])
def test_a_gap_among_leafs_numbers(gap):
    x = [[1, 2, 3, 4, 5], [3, gap, 3, 4, 5], [5, 8, 3, 4, 5]]
    write(json.dumps({"users": ["a"], "user_data": {"a": {"x": x, "y": [0, 1, 1]}}}), "leaf.json")
    with pytest.raises(BadInput, match=r"user a, sample 1: .*missing.*data\.missing"):
        read("leaf.json", "leaf")
    assert read("leaf.json", "leaf", missing="drop").x.tolist() == [x[0], x[2]]
    assert fit_columns(read("leaf.json", "leaf", missing="mean"), np.arange(3)).x[1].tolist() == [3, 5, 3, 4, 5]


def picture(path, value=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4), value).save(path, "png")


def test_photos_are_turned_upright():
    upright = RANDOM.integers(256, size=(4, 6), dtype=np.uint8)
    for label, orientation, turns in (("a", 1, 0), ("b", 6, 1), ("c", 3, 2)):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Path("photos", label).mkdir(parents=True)
        Image.fromarray(np.rot90(upright, turns)).save(f"photos/{label}/0.png", exif=exif)
    assert (read("photos", "image_folder").x == upright).all()


def test_tiny_imagenet():
    for name in ("train/n1/images/0", "train/n2/images/0", "val/images/0", "val/images/1", "test/images/0"):
        picture(f"tiny/{name}.JPEG")
    write("0.JPEG\tn2\t0\t0\t3\t3\n1.JPEG\tn1\t0\t0\t3\t3\n", "tiny/val/val_annotations.txt")
    corpus = read("tiny", "image_folder")
    assert corpus.classes == ["n1", "n2"]
    assert corpus.y[corpus.split == VALIDATION].tolist() == [1, 0]
    assert len(corpus.y) == 4
    assert "tiny/test/images" in said(corpus)


def test_image_folders_that_would_lose_or_mislabel_images():
    for name in ("cat/0", "dog/0", "__MACOSX/cat/0"):
        picture(f"pets/{name}.png")
    assert read("pets", "image_folder").classes == ["cat", "dog"]
    for site in ("north", "south"):
        shutil.copytree("pets", f"sites/{site}/train")
        shutil.copytree("pets", f"sites/{site}/test")
    with pytest.raises(BadInput, match="test, train within others"):
        read("sites", "image_folder")
    picture("pets/cat/1.heic")
    with pytest.raises(BadInput, match=r"1\.heic"):
        read("pets", "image_folder")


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
