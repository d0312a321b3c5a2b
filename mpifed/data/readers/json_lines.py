"""JSON Lines, and the other ways to write a table as JSON."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np

from mpifed.data.readers.table import TableReader
from mpifed.data.samples import Samples
from mpifed.data.tables.cells import Record, summaries_among, typed_rows
from mpifed.data.tables.files import TableFile
from mpifed.data.tables.parts import splits_of_parts
from mpifed.data.tables.roles import ColumnRoles
from mpifed.data.tables.rows import Rows, summary_notes
from mpifed.errors import BadInput, abridged
from mpifed.formats.json_tables import JsonTable, read_json_tables
from mpifed.formats.sheet import column_key


class JsonLines(TableReader):
    """A table with one JSON object a row, in any layout of `formats.json_tables`. A key that a row lacks is a gap."""

    class Settings(TableReader.Settings):
        lacks_a_type_for_dates: ClassVar[bool] = True

    suffixes = (".jsonl", ".ndjson", ".json")

    def rows(self, file: TableFile, roles: ColumnRoles, blank: Samples) -> Iterator[Rows]:
        document = read_json_tables(file.path, roles.required_in(file))
        splits = splits_of_parts(list(document.tables), file.split)
        if not splits:
            raise BadInput(
                f"{file.path} has rows under several keys: {abridged(document.tables)}. "
                "Name those train, validation and test, or save each as a file."
            )
        if others := [key for key in (*document.tables, *document.other_keys) if key not in splits]:
            blank = blank.with_notes([f"Left out of {file.path}: the key {abridged(others)}."])
        for key, split in splits.items():
            origin = f"{file.path}, key {key}" if key else blank.origin
            yield _rows(document.tables[key], file, roles, replace(blank, origin=origin, split=split))


def _rows(table: JsonTable, file: TableFile, roles: ColumnRoles, blank: Samples) -> Rows:
    records, names = _by_column_key(table, blank.origin)
    wanted = roles.columns_to_read(file, list(names.values()))
    places = list(records)
    summaries = [places[row] for row in summaries_among(list(records.values()), list(names), roles.labels)]
    for place in summaries:
        del records[place]

    keys = {name: column_key(name) for name in wanted}
    columns = {name: [record.get(key) for record in records.values()] for name, key in keys.items()}
    blank = replace(blank, places=np.array(list(records)), place_unit=table.unit)
    return typed_rows(
        roles, blank.with_notes(summary_notes(blank.origin, table.unit, summaries)), len(records), columns
    )


def _by_column_key(table: JsonTable, origin: str) -> tuple[dict[int, Record], dict[str, str]]:
    """Return the objects by their places, with `column_key` for keys, and the first spelling of each key."""
    records: dict[int, Record] = {}
    spellings: dict[str, object] = {}
    for place, members in table.records.items():
        if not isinstance(members, dict):
            raise BadInput(f"{origin}, {table.unit} {place}, is no JSON object. Write one for each row.")
        record = dict(zip(map(column_key, members), members.values(), strict=True))
        if len(record) < len(members):
            raise BadInput(f"{origin}, {table.unit} {place}: two keys differ only in case or spacing. Rename one.")
        records[place] = record
        spellings.update(members)
    names: dict[str, str] = {}
    for name in spellings:
        names.setdefault(column_key(name), name)
    return records, names
