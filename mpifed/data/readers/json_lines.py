"""Files with one JSON object a line."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from mpifed.data.samples import Samples
from mpifed.data.tables.cells import summaries_among, typed_rows
from mpifed.data.tables.files import TableFile
from mpifed.data.tables.roles import Columns
from mpifed.data.tables.rows import Rows, summary_notes
from mpifed.errors import BadInput, blamed_on
from mpifed.formats.sheet import column_key
from mpifed.formats.text import read_text

_CURE = "Write one JSON object on each line."


def jsonl_rows(table: TableFile, columns: Columns, blank: Samples) -> Iterator[Rows]:
    file = table.path
    records: dict[int, dict[str, Any]] = {}
    names: dict[str, str] = {}
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if line.strip():
            with blamed_on(f"{file}, line {number}, is no JSON object", _CURE):
                record = json.loads(line).items()
            keys = [column_key(name) for name, _ in record]
            records[number] = {key: value for key, (_, value) in zip(keys, record, strict=True)}
            if len(records[number]) < len(keys):
                raise BadInput(f"{file}, line {number}: two keys differ only in case or spacing. Rename one.")
            names.update((key, name) for key, (name, _) in zip(keys, record, strict=True) if key not in names)
    if not records:
        raise BadInput(f"{file} is empty. {_CURE}")
    stored = columns.meet(table, list(names.values()))
    lines = list(records)
    summaries = [lines[row] for row in summaries_among(list(records.values()), list(names), columns.labels)]
    for line_number in summaries:
        del records[line_number]
    wanted = {name: column_key(name) for name in stored}
    cells = {name: [record.get(key) for record in records.values()] for name, key in wanted.items()}
    notes = summary_notes(blank.origin, "line", summaries)
    blank = dataclasses.replace(blank, lines=np.array(list(records)), notes=notes)
    yield typed_rows(columns, blank, len(records), cells)
