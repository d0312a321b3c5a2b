"""The table as LaTeX, CSV or Markdown. Names come from users, and stay text in each."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import pandas as pd

from mpifed.errors import BadInput, abridged
from mpifed.front_end import option
from mpifed.reporting.csv_export import without_formulas

_IN_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": "$<$",
    ">": "$>$",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "…": r"\ldots{}",
    '"': r'\texttt{"}',
}
_ACCENTS = set("\u0300\u0301\u0302\u0303\u0308\u030a\u0327")
"""The combining marks that pdflatex sets without further packages."""
_SPECIAL_IN_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$]")


class Table(Protocol):
    """Results as a person reads them, and as numbers."""

    @property
    def name_columns(self) -> int:
        """How many of the first columns hold names, which are set flush left."""

    def header(self) -> list[str]: ...

    def cells(self) -> list[list[str]]: ...

    def notes(self) -> list[str]: ...

    def frame(self) -> pd.DataFrame: ...


def check_table_file(file: Path) -> None:
    """Refuse a file whose ending is that of no format."""
    if file.suffix.lower() not in FORMATS:
        raise BadInput(
            f"{option('--table')} is {file}, and its ending gives the format. Use one of {abridged(FORMATS)}."
        )


def save_table(table: Table, file: Path) -> None:
    text = FORMATS[file.suffix.lower()](table)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, "utf-8", "replace")


def _latex(table: Table) -> str:
    """Return a tabular for booktabs, to go into a table of the user's. The notes are comments."""
    header = table.header()
    alignment = "l" * table.name_columns + "r" * (len(header) - table.name_columns)
    lines = [
        *(f"% {_on_one_line(note)}" for note in table.notes()),
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _latex_row(header),
        r"\midrule",
        *map(_latex_row, table.cells()),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(_latex_cell, cells)) + r" \\"


def _latex_cell(text: str) -> str:
    characters = _on_one_line(unicodedata.normalize("NFC", text))
    cell = "".join(map(_latex_character, characters))
    cell = re.sub(r"^-(?=\d)", "$-$", cell)
    if cell.startswith(("[", "*")):  # the line break before it would take that as its own argument
        return f"{{{cell}}}"
    return cell


def _latex_character(character: str) -> str:
    """Escape a character. One that pdflatex's fonts lack would stop it, and is written as its code point."""
    if character in _IN_LATEX:
        return _IN_LATEX[character]
    letter, *accents = list(unicodedata.normalize("NFD", character))
    is_latin = ord(character) < 256 and letter.isascii() and letter.isprintable() and _ACCENTS.issuperset(accents)
    return character if is_latin or character == "ß" else f"U+{ord(character):04X}"


def _markdown(table: Table) -> str:
    header = table.header()
    alignment = ["---"] * table.name_columns + ["---:"] * (len(header) - table.name_columns)
    lines = [
        _markdown_row(header),
        _markdown_row(alignment),
        *map(_markdown_row, table.cells()),
        "",
        _markdown_text(" ".join(table.notes())),
    ]
    return "\n".join(lines) + "\n"


def _markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_markdown_text, cells)) + " |"


def _markdown_text(text: str) -> str:
    return _SPECIAL_IN_MARKDOWN.sub(r"\\\g<0>", _on_one_line(text))


def _csv(table: Table) -> str:
    return without_formulas(table.frame()).to_csv(index=False, lineterminator="\n", float_format="%.6g")


def _on_one_line(text: str) -> str:
    return " ".join(text.split())


FORMATS: dict[str, Callable[[Table], str]] = {".tex": _latex, ".csv": _csv, ".md": _markdown}
"""The function that writes a table, by the file's ending."""
