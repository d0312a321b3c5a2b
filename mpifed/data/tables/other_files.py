"""Files beside the tables that are of another type. A description is left out, but what may be data is refused."""

import re
from collections.abc import Sequence
from pathlib import Path

from mpifed.data.spelling import words_of
from mpifed.data.splits import speaks_of_several_splits, splits_of_files
from mpifed.data.tables.settings import TableSettings
from mpifed.errors import BadInput
from mpifed.formats.compression import unpacked_name
from mpifed.formats.text import read_text

_ANY_TABLE = re.compile(
    r"\.(csv|tsv|tab|txt|data?|xls[xmb]?|ods|numbers|jsonl?|ndjson|parquet|pq|arrow|feather|arff|svm|libsvm|sav|dta|sas7bdat)"
    r"(\.(gz|bz2|xz|zst|zip))?$",
    re.IGNORECASE,
)
_NO_TABLE = re.compile(r"\.(md|rst|pdf|docx?|html?|names|py|r|sh|ipynb|toml|ya?ml|ini|db|log|out|png|jpe?g|svg)$", re.I)
_DESCRIPTION = re.compile(
    r"(?<![a-z])(read_?me|licen[cs]e|copying|citation|change(s|log)|notes?|description|codebook|dictionary|metadata"
    r"|schema|infos?|config|about|classes|columns|requirements|makefile|\w*sums|success|committed|started"
    r"|trace|checkpoint)(?![a-z])",
    re.IGNORECASE,
)
_MAY_BE_TEXT = re.compile(r"\.(txt|json)$", re.IGNORECASE)
_ROW = re.compile(r"[\s\[+-]*[\d.]+[\s,;|]+[\d.+-].*|\S.*\t.*|[^{\s].*[,;|]\S.*|\[?\{.*\},?")
_BYTES_OF_A_REMARK = 2**14


def unread_tables(files: Sequence[Path], tables: Sequence[Path], root: Path, settings: TableSettings) -> list[Path]:
    """Return those of `files` that would have been read with the `tables`, had they been of their type."""
    stems = {unpacked_name(table).with_suffix("") for table in tables}
    others = []
    for file in files:
        stem = file.with_suffix("")
        is_read_already = stem in stems or stem.with_suffix("") in stems  # As a.xlsx or a.csv.gz is, beside a.csv.
        if not is_read_already and _may_be_data(file, settings):
            others.append(file)
    wanted, _ = splits_of_files([*tables, *others], root, settings.client_per_file)
    return [file for file in others if file in wanted and not _is_a_remark(file, settings)]


def may_be_table(file: Path, settings: TableSettings) -> bool:
    """Tell whether a file with a suffix such as `.txt` is no description."""
    return _may_be_data(file, settings) and not _is_a_remark(file, settings)


def is_named_like_a_description(name: str) -> bool:
    return bool(_DESCRIPTION.search(name)) or name.casefold() in ("variables", "legend", "key")


def _may_be_data(file: Path, settings: TableSettings) -> bool:
    """Judge a file by its name."""
    if _DESCRIPTION.search(file.stem) or _NO_TABLE.search(file.name) or speaks_of_several_splits(file.name):
        return False
    return settings.client_per_file or bool(_ANY_TABLE.search(file.name))


def _is_a_remark(file: Path, settings: TableSettings) -> bool:
    """Tell whether a file is a short text, such as a script or a list of sources, with neither a header nor rows."""
    if _ANY_TABLE.search(file.name) and not _MAY_BE_TEXT.search(file.name):
        return False
    if not file.is_file() or not 0 < file.stat().st_size <= _BYTES_OF_A_REMARK:
        return False
    if settings.text_columns and file.suffix.lower() == ".txt":  # It may be a client's own text.
        return False
    try:
        text = read_text(file)
    except BadInput:
        return False
    words = set(words_of(text))
    names_the_label = any(words.issuperset(words_of(name)) for name in settings.label_columns)
    rows = [line for line in text.split("\n") if _ROW.fullmatch(line)]
    return not names_the_label and len(rows) < 2
