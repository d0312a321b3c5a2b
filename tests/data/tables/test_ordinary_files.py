"""Ordinary files that resemble faulty ones: none loses a row, a column or a client, and none is refused."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from table_files import NUMBERS, TABLES, read, said, save, write

from mpifed import BadInput

ROWS = 300
RANDOM = np.random.default_rng(1)
SORTED = pd.DataFrame({"a": RANDOM.normal(size=ROWS).round(3), "label": np.arange(ROWS) // 150})
MIXED = SORTED.assign(label=RANDOM.integers(2, size=ROWS))


def drawn(values):
    return RANDOM.choice(values, ROWS)


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("classes", [[0, 1], ["bad", "good"]])
@pytest.mark.parametrize("order", [["label", "text"], ["text", "label"]])
def test_a_quoted_text_whose_lines_have_a_separator_each_is_one_cell(separator, classes, order):
    texts = [f"fine {row}" for row in range(40)]
    texts[7] = ("Nice\nwell, ok\nBye, Tom" if order[0] == "label" else "Hi, Ann\nwell, ok\nBye").replace(",", separator)
    pd.DataFrame({"label": classes * 20, "text": texts})[order].to_csv("table.csv", sep=separator, index=False)
    corpus = read("table.csv", text="text", tokenizer="characters")
    assert corpus.classes == classes
    assert (corpus.x > 0).sum(axis=1).tolist() == list(map(len, texts))


def test_two_lone_quotes_do_not_swallow_the_clients_between_them():
    lines = [f"{site}\t{row % 2}\tfine {row}" for site in "abc" for row in range(10)]
    lines[9] = 'a\t1\t"so it began'
    lines[20] = 'c\t0\tthe end"'
    corpus = read(write("\n".join(["site\tlabel\ttext", *lines])), text="text", client="site")
    assert np.bincount(corpus.owner).tolist() == [10, 10, 10]


@TABLES
def test_features_that_resemble_ids_are_inputs(kind):
    features = {
        "has_ssn": drawn(2),
        "has_student_id": drawn(2),
        "shared_customer_id": drawn(2),
        "n_unique_user_id": drawn(200),
        "id_01": -drawn(100),
        "id_02": drawn(9999),
        "item_id": drawn(30),
        "snr": drawn(40) - 20,
        "temperature": 20 + np.arange(ROWS),
        "depth": 1 + np.arange(ROWS),
        "offset_mm": np.arange(ROWS),
        "n_trees": 1 + np.arange(ROWS),
        "population_day": 10**9 + drawn(10**8),
        "week_number": 1 + np.arange(ROWS),
        "bytes_per_day": 10**9 + drawn(10**8),
        "cpu_time": 10**9 + drawn(10**8),
    }
    ids = {
        "hospital_patient_id": np.arange(ROWS) // 10,
        "recording_id": np.arange(ROWS) // 10,
        "image_id": drawn(10**6),
        "id_1": 7 * np.arange(ROWS),
        "Zeile": 1 + np.arange(ROWS),
    }
    corpus = read(save(SORTED.assign(**features, **ids), f"table.{kind}"))
    assert corpus.encoding["inputs"] == ["a", *features]
    assert corpus.x[:, 1:].tolist() == np.c_[*features.values()].tolist()


def test_a_count_under_an_unknown_name_is_refused_only_if_the_label_goes_with_it():
    knob = 20 + np.arange(ROWS)
    assert read(save(MIXED.assign(knob=knob), "mixed.csv")).x[:, 1].tolist() == knob.tolist()
    for table in (SORTED.assign(knob=knob), SORTED.assign(knob=knob).sample(frac=1, random_state=0)):
        with pytest.raises(BadInput, match=r"knob counts up by one.*data\.exclude.*data\.features"):
            read(save(table, "sorted.csv"))
    assert read("sorted.csv", features=["knob"]).x.shape == (ROWS, 1)


@pytest.mark.parametrize(
    ("name", "categories"),
    [
        ("store_id", [f"s{number}" for number in range(30)]),
        ("employed", [f"{years} years" for years in range(2, 14)]),
        ("memory", [f"{2**power} GB" for power in range(11)]),
        ("season", ["2008-09", "2009-10", "2010-11", "2011-12"]),
        ("fertilizer", ["14-35-14", "17-17-17", "20-20-20"]),
        ("team", ["Junior 2019", "Marketing 2020"]),
    ],
)
def test_categories_that_resemble_ids_amounts_or_dates(name, categories):
    corpus = read(save(MIXED.assign(**{name: np.resize(categories, ROWS)}), "table.csv"), categorical="auto")
    assert corpus.x.shape == (ROWS, 1 + len(categories))


def test_an_index_whose_values_repeat_is_a_column():
    table = MIXED.assign(age=drawn(60), floor=drawn(9))
    table.set_index(["age", "floor"]).to_parquet("table.parquet")
    assert read("table.parquet").x.tolist() == table[["a", "age", "floor"]].to_numpy().tolist()


@TABLES
@pytest.mark.parametrize("name", ["router_backup", "router.old", "router - Copy"])
def test_a_file_that_is_named_like_a_copy_is_judged_by_its_rows(kind, name):
    save(MIXED[:100], f"sites/router.{kind}")
    save(MIXED[100:], f"sites/{name}.{kind}")
    assert len(read("sites", kind, client_per_file=True).names) == 2
    edited = MIXED[90:10:-1].assign(label=lambda table: table.label * 1.0, checked=1)
    save(edited, f"sites/{name}.{kind}")
    corpus = read("sites", kind, client_per_file=True)
    assert corpus.names.tolist() == [b"router"]
    assert name in said(corpus)


def test_a_folder_that_is_named_like_a_copy_is_judged_by_its_rows():
    for folder, rows in (("router", NUMBERS[:30]), ("router_backup", NUMBERS[30:]), ("router copy", NUMBERS[:25])):
        save(rows, f"sites/{folder}/data.csv")
    assert read("sites", "csv", client_per_file=True).names.tolist() == [b"router", b"router_backup"]


def test_leafs_files_are_judged_by_their_samples():
    for name, user, x in (("a", "u", [1, 2]), ("a_backup", "v", [3, 4]), ("a copy", "u", [2, 1])):
        write(json.dumps({"users": [user], "user_data": {user: {"x": x, "y": x}}}), f"leaf/{name}.json")
    assert read("leaf", "leaf").x.ravel().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("ids", "clients"),
    [
        (["aB3x", "Ab3X"], 2),
        (["aB3x", "q7Zt", "Abcd", "abcd", "k_1a", "k-1a"], 6),
        (["North", "north", "NORTH", "Ward 3B", "ward 3b", "McKay", "mckay", "siteA", "SiteA"], 4),
    ],
)
def test_generated_client_ids_keep_their_case(ids, clients):
    assert len(read(save(MIXED.assign(user=np.resize(ids, ROWS)), "table.csv"), client="user").names) == clients


def test_scattered_labels_with_equally_many_samples_are_classes():
    assert read(save(MIXED.assign(label=37 * (np.arange(ROWS) % 30)), "table.csv")).outputs == 30


def test_sodium_is_a_class():
    assert read(save(MIXED.assign(label=drawn(["K", "Na", "NA"])), "table.csv")).classes == ["K", "Na"]


def test_remarks_beside_the_tables_are_named_and_rows_are_refused():
    save(NUMBERS, "sites/a.csv")
    remarks = {"Dockerfile": "FROM python", "sources.txt": "By Ann, Bo\nand Cy, 2020", "stats.json": '{"rows": 60}'}
    for name, text in remarks.items():
        write(text, f"sites/{name}")
    assert ", ".join(remarks) in said(read("sites", "csv", client_per_file=True))
    for rows in ("age dose label\n1 2 0", "1 2 0\n3 4 1", "red,yes\nblue,no"):
        write(rows, "sites/b.txt")
        with pytest.raises(BadInput, match=r"also holds b\.txt"):
            read("sites", "csv", client_per_file=True)


def test_frames_that_are_left_out_are_named():
    frames = [Image.new("L", (4, 4), value) for value in (10, 200)]
    for label, later in (("moving", frames[1:]), ("still", [])):
        Path("clips", label).mkdir(parents=True)
        frames[0].save(f"clips/{label}/0.tif", save_all=True, append_images=later)
    corpus = read("clips", "image_folder")
    assert "all frames but the first of clips/moving/0.tif." in said(corpus).replace(f"{Path.cwd()}/", "")
    images = [{"bytes": file.read_bytes()} for file in sorted(Path("clips").glob("*/0.tif"))]
    corpus = read(save(pd.DataFrame({"image": images, "label": [0, 1]}), "table.parquet"))
    assert "table.parquet, column image, sample 0." in said(corpus)
