"""JSON Lines."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from mpifed.data.readers.table import TableReader
from mpifed.data.samples import Samples
from mpifed.data.tables.cells import Record, summaries_among, typed_rows
from mpifed.data.tables.files import TableFile
from mpifed.data.tables.roles import ColumnRoles
from mpifed.data.tables.rows import Rows, summary_notes
from mpifed.errors import BadInput, blamed_on
from mpifed.formats.sheet import column_key
from mpifed.formats.text import read_text

_CURE = "Write one JSON object on each line."


class JsonLines(TableReader):
    """A table with one JSON object a line. A key that a line lacks is a gap."""

    suffixes = (".jsonl", ".ndjson", ".json")

    def rows(self, file: TableFile, roles: ColumnRoles, blank: Samples) -> Iterator[Rows]:
        records, names = _records(file.path)
        wanted = roles.columns_to_read(file, list(names.values()))
        lines = list(records)
        summary_lines = [lines[row] for row in summaries_among(list(records.values()), list(names), roles.labels)]
        for line in summary_lines:
            del records[line]

        keys = {name: column_key(name) for name in wanted}
        columns = {name: [record.get(key) for record in records.values()] for name, key in keys.items()}
        blank = replace(blank, places=np.array(list(records)), notes=summary_notes(blank.origin, "line", summary_lines))
        yield typed_rows(roles, blank, len(records), columns)


def _records(file: Path) -> tuple[dict[int, Record], dict[str, str]]:
    """Return the objects by their line numbers, with `column_key` for keys, and the first spelling of each key."""
    records: dict[int, Record] = {}
    names: dict[str, str] = {}
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if not line.strip():
            continue
        with blamed_on(f"{file}, line {number}, is no JSON object", _CURE):
            members = json.loads(line).items()
        record = {}
        for name, value in members:
            key = column_key(name)
            if key in record:
                raise BadInput(f"{file}, line {number}: two keys differ only in case or spacing. Rename one.")
            record[key] = value
            names.setdefault(key, name)
        records[number] = record
    if not records:
        raise BadInput(f"{file} is empty. {_CURE}")
    return records, names
