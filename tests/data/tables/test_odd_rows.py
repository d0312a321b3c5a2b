"""Totals, repeated headers and stray quotes: no row is invented, and none is lost."""

from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_files import ROWS, TABLES, VISITS, read, said, save, write

import mpifed
from mpifed import BadInput
from mpifed.formats.sheet import Sheet

CELLS = st.sampled_from(
    ["1", " 2.5", "-1e3", "0.1 ", "7", "", "nan", "1_0", "1,5", "x", '"3"', "0x1", "True", "1e999", "٣"]
)


@pytest.mark.parametrize("large", [0, 10**9])
@given(
    st.lists(st.lists(CELLS | st.floats(-9, 9).map(repr), min_size=2, max_size=4), max_size=4), st.sampled_from(",;\t")
)
def test_the_quick_way_through_a_csv_gives_what_the_careful_one_does(large, rows, separator):
    def read(is_careful):
        sheet = Sheet("table.csv", ["a"])
        if is_careful:
            sheet._tidy_cells = lambda *_: None
        try:
            cells = sheet.read(["b", "a"], ["c"], maybe_numbers=["c"])
        except mpifed.BadInput as error:
            return str(error)
        return cells.lines.tolist(), cells.numbers.tolist(), cells.text["c"].tolist()

    tidy = [["0.1", "2", "3"], [], ["1e-7", "-0.30000000000000004", "4"]]
    for body in (tidy, tidy + rows, tidy + [row[:3] for row in rows if len(row) > 2][:1]):
        Path("table.csv").write_text("\n".join(separator.join(row) for row in [["a", "b", "c"], *body]))
        with mock.patch("mpifed.formats.bodies.LARGE", large):
            quick = read(False)
        assert quick == read(True)
        assert body is not tidy or Sheet("table.csv", ["a"])._tidy_cells(["a", "b"], ["c"], (), (), ())


X = VISITS[["age", "dose"]].to_numpy()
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
