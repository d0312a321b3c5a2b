"""Tables as JSON: an object a line, an array of objects, such arrays under keys, and the layouts of pandas."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mpifed.errors import BadInput, abridged, blamed_on
from mpifed.formats.compression import suffix_of
from mpifed.formats.header import column_key
from mpifed.formats.text import read_text

_CURE = "Write an array of objects, or one object on each line."
_LINES_SUFFIXES = (".jsonl", ".ndjson")
_DEEPEST_TABLE = 3


@dataclass(frozen=True)
class JsonTable:
    """Rows by their places in a file."""

    records: dict[int, Any]
    unit: str = "sample"
    """What the places count."""


@dataclass(frozen=True)
class JsonDocument:
    """The tables that a file holds, by the keys that they stand under. A file that is one table has the empty key."""

    tables: dict[str, JsonTable]
    other_keys: list[str] = field(default_factory=list)


def read_json_tables(path: Path, required: Sequence[str] = ()) -> JsonDocument:
    """Return a file's tables. Where its layout could be read in two ways, the `required` columns decide."""
    text = read_text(path)
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    if not lines:
        raise BadInput(f"{path} is empty. {_CURE}")
    if _are_records(list(lines.values())):
        return JsonDocument({"": JsonTable(_parsed_lines(lines, path), "line")})
    with blamed_on(f"{path} is not valid JSON", f"Fix that place. {_CURE}"):
        content = json.loads(text)

    keys = set(map(column_key, required))
    is_a_lone_record = isinstance(content, dict) and keys <= _keys(content)
    if is_a_lone_record and len(lines) == 1 and suffix_of(path) in _LINES_SUFFIXES:
        return JsonDocument({"": JsonTable(dict.fromkeys(lines, content), "line")})
    return _document(content, keys, path)


def _are_records(lines: Sequence[str]) -> bool:
    """Tell an object a line from one document. No document has a whole object on its first line, and then more."""
    return len(lines) > 1 and lines[0].lstrip().startswith("{") and lines[0].rstrip().endswith(("}", "},"))


def _parsed_lines(lines: dict[int, str], path: Path) -> dict[int, Any]:
    records = {}
    for number, line in lines.items():
        try:
            records[number] = json.loads(line)
        except (ValueError, RecursionError):  # The context would take longer than a sound line does.
            with blamed_on(f"{path}, line {number}, is no JSON object", "Write one JSON object on each line."):
                raise
    return records


def _document(content: Any, required: set[str], path: Path) -> JsonDocument:
    records = _records(content, required, path)
    if records is not None:
        return JsonDocument({"": JsonTable(dict(enumerate(records)))}, _keys_beside_rows(content))
    if not isinstance(content, dict):
        raise BadInput(f"{path} holds no objects that name their columns. {_CURE}")

    members = dict(_members(content, required, path))
    found = {key: records for key, records in members.items() if records}
    tables = {key: rows for key, rows in found.items() if required <= _keys(*rows)} or found
    if not tables or (required and required <= _keys(content)):
        return JsonDocument({"": JsonTable({0: content})})
    other_keys = [key for key in members if key not in tables]
    return JsonDocument({key: JsonTable(dict(enumerate(records))) for key, records in tables.items()}, other_keys)


def _members(
    content: dict[str, Any], required: set[str], path: Path, depth: int = 1
) -> Iterator[tuple[str, list[Any] | None]]:
    """Yield each dotted key of an object, with the rows of its table if it holds one."""
    for key, value in content.items():
        records = _records(value, required, path)
        is_nested = records is None and isinstance(value, dict) and depth < _DEEPEST_TABLE
        inner = dict(_members(value, required, path, depth + 1)) if is_nested else {}
        if any(inner.values()):
            yield from ((f"{key}.{inner_key}", rows) for inner_key, rows in inner.items())
        else:
            yield key, records


def _records(content: Any, required: set[str], path: Path) -> list[Any] | None:
    """Return the rows of a value that is one table."""
    if isinstance(content, list):
        return content if any(isinstance(row, dict) for row in content) else None
    if not isinstance(content, dict) or not content:
        return None
    if _is_split_layout(content):
        names = list(map(str, content["columns"]))
        if len(set(names)) < len(names) or any(len(row) != len(names) for row in content["data"]):
            raise BadInput(f"{path} needs one value a row for each of the columns {abridged(names)}. Name each once.")
        return [dict(zip(names, row, strict=True)) for row in content["data"]]

    values = list(content.values())
    names_the_columns = required <= _keys(content)
    if all(isinstance(value, dict) for value in values):
        if names_the_columns and not (required and required <= _keys(*values)):
            rows = dict.fromkeys(row for column in values for row in column)
            return [{name: column.get(row) for name, column in content.items()} for row in rows]
        are_splits = "train" in _keys(content) or "training" in _keys(content)
        return values if required <= _keys(*values) and not are_splits else None
    are_columns = all(isinstance(value, list) and not any(isinstance(cell, dict) for cell in value) for value in values)
    if are_columns and names_the_columns:
        if len(set(map(len, values))) > 1:
            raise BadInput(f"{path}: the columns {abridged(content)} differ in length. Give each one value a row.")
        return [dict(zip(content, row, strict=True)) for row in zip(*values, strict=True)]
    return None


def _is_split_layout(content: dict[str, Any]) -> bool:
    has_lists = all(isinstance(content.get(key), list) for key in ("columns", "data"))
    return has_lists and all(isinstance(row, list) for row in content["data"])


def _keys_beside_rows(content: Any) -> list[str]:
    if not isinstance(content, dict):
        return []
    if _is_split_layout(content):
        return [key for key in content if key not in ("columns", "data")]
    return ["of each row"] if isinstance(next(iter(content.values())), dict) else []


def _keys(*records: Any) -> set[str]:
    return set(map(column_key, {name for record in records if isinstance(record, dict) for name in record}))
