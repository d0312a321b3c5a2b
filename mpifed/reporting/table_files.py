"""The table as LaTeX, CSV or Markdown. Names come from users, and stay text in each."""

import re
import unicodedata
from collections.abc import Callable

from mpifed.reporting.export import without_formulas
from mpifed.reporting.table import Table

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


def _latex(table: Table) -> str:
    """A tabular for booktabs, to go into a table of the user's. The notes are comments."""
    header, *rows = (" & ".join(map(_latex_cell, row)) + r" \\" for row in (table.header(), *table.cells()))
    start = rf"\begin{{tabular}}{{l{'r' * (len(table.header()) - 1)}}}"
    notes = [f"% {' '.join(note.split())}" for note in table.notes()]
    return "\n".join([*notes, start, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def _latex_cell(text: str) -> str:
    def typeset(character: str) -> str:
        letter, *accents = list(unicodedata.normalize("NFD", character))
        is_known = letter.isascii() and letter.isprintable() and _ACCENTS.issuperset(accents) and ord(character) < 256
        # pdflatex stops at a character that its fonts lack.
        return _IN_LATEX.get(character) or (character if is_known or character == "ß" else f"U+{ord(character):04X}")

    cell = "".join(map(typeset, " ".join(unicodedata.normalize("NFC", text).split())))
    cell = re.sub(r"^-(?=\d)", "$-$", cell)
    return f"{{{cell}}}" if cell.startswith(("[", "*")) else cell  # or the line break before would take it


def _markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))

    header, *rows = ([*map(escaped, row)] for row in (table.header(), *table.cells()))
    lines = ["| " + " | ".join(row) + " |" for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows)]
    return "\n".join([*lines, "", escaped(" ".join(table.notes())), ""])


def _csv(table: Table) -> str:
    return without_formulas(table.frame()).to_csv(index=False, lineterminator="\n", float_format="%.6g")


FORMATS: dict[str, Callable[[Table], str]] = {".tex": _latex, ".csv": _csv, ".md": _markdown}
