"""Tables with one row a sample: CSV and Parquet."""

import dataclasses
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.lots import PARTS, TRAIN, Lot, Source, as_array, parts_named
from mpifed.errors import BadInput, abridged, blamed_on
from mpifed.experiment.data import Tabular
from mpifed.files.sheet import PLAIN_NUMBER, Sheet, column_key
from mpifed.ragged import Array

_ROWS_AT_ONCE = 8192
_NO_INPUT = "If that column is no input, name it as data.client or data.split, or list the inputs in data.features."


def csv_lots(settings: Tabular) -> Iterator[Lot]:
    roles = _roles(settings)
    sheet = Sheet(settings.path, required=[*roles, *(settings.features or ())])
    features, note = _features(settings, sheet.columns)
    cells = sheet.read(features, text=roles, cure=f"{PLAIN_NUMBER} {_NO_INPUT}")
    client = np.array(cells.text[settings.client]) if settings.client else None
    labels = np.array(cells.text[settings.label])
    lot = Lot(settings.path, cells.numbers, labels, client, lines=cells.lines, note=note)
    yield (dataclasses.replace(lot, part=parts_named(cells.text[settings.split], lot.error)) if settings.split else lot)


def parquet_source(settings: Tabular) -> Source:
    path = Path(settings.path)
    files = sorted(path.rglob("[!.]*.parquet")) if path.is_dir() else [path]
    if not files:
        raise BadInput(f"{path} holds no *.parquet files. Check data.path.")

    def read() -> Iterator[Lot]:
        features: list[str] = []  # the first file's, by name, since shards may order their columns otherwise
        for file in files:
            yield from _parquet_lots(settings, file, _part_of(file, path) if path.is_dir() else TRAIN, features)

    return Source(read, files)


def _part_of(file: Path, folder: Path) -> int:
    """By a word such as `test` in its name, or else in the nearest folder's."""
    for name in reversed(file.relative_to(folder).parts):
        parts = {PARTS[word] for word in re.findall("[a-z]+", name.casefold()) if word in PARTS}
        if len(parts) > 1:
            raise BadInput(f"The name of {file} speaks of several splits. Rename it.")
        if parts:
            return parts.pop()
    return TRAIN


def _roles(settings: Tabular) -> list[str]:
    return [name for name in (settings.label, settings.client, settings.split) if name]


def _features(settings: Tabular, columns: Sequence[str]) -> tuple[list[str], str]:
    if settings.features:
        if column_key(settings.label) in map(column_key, settings.features):
            raise BadInput(f"data.features includes the label, {settings.label}. Remove it there.")
        return settings.features, ""
    roles = set(map(column_key, _roles(settings)))
    if not (features := [name for name in columns if column_key(name) not in roles]):
        raise BadInput(f"{settings.path} has no columns besides {abridged(_roles(settings))}. Add the inputs.")
    note = f"The inputs are the columns {abridged(features)}. data.features chooses others."
    for name in features:
        if not settings.client and column_key(name) in ("client", "client_id"):
            note += f' To take the clients from the column {name}, set data.client = "{name}".'
    return features, note


def _parquet_lots(settings: Tabular, file: Path, part: int, features: list[str]) -> Iterator[Lot]:
    try:
        from pyarrow import parquet
    except ImportError:
        raise BadInput("Parquet needs pyarrow. Install it with `pip install pyarrow`.") from None
    with blamed_on(f"Cannot read {file}", "Get a fresh copy."), parquet.ParquetFile(file) as table:
        columns = [name for name in table.schema_arrow.names if not name.startswith("__index_level_")]
        own, note = ([], "") if features else _features(settings, columns)
        features += own
        if missing := [name for name in (*_roles(settings), *features) if name not in columns]:
            raise BadInput(f"{file} has no column {abridged(missing)}. Name one of {abridged(columns)}.")
        first = 0
        for rows in table.iter_batches(_ROWS_AT_ONCE, columns=[*_roles(settings), *features]):
            values = {name: _column(rows[name], f"{file}, column {name}", first) for name in rows.schema.names}
            if text := [name for name in features if values[name].dtype.kind not in "biuf"]:
                raise BadInput(f"{file}: {abridged(text)} is not numeric. {_NO_INPUT}")
            x = _joined([values[name] for name in features])
            client = values[settings.client] if settings.client else None
            lot = Lot(str(file), x, values[settings.label], client, part, first_row=first, note=note)
            yield (
                dataclasses.replace(lot, part=parts_named(values[settings.split], lot.error)) if settings.split else lot
            )
            first += rows.num_rows


def _joined(columns: list[Array]) -> Array:
    if len(columns) == 1:
        return columns[0]
    return np.concatenate([column.reshape(len(column), -1) for column in columns], axis=1)


def _column(column: Any, origin: str, first: int) -> Array:
    from pyarrow import types

    if column.null_count:
        row = first + column.is_null().to_pylist().index(True)
        raise BadInput(f"{origin}, sample {row}: the value is missing. Fill it in or remove the row.")
    if types.is_struct(column.type):
        images = column.field("bytes").to_pylist()
        return as_array(
            [_decoded(image, f"{origin}, sample {first + row}") for row, image in enumerate(images)], origin
        )
    if types.is_primitive(column.type):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    return as_array(column.to_pylist(), origin)


def _decoded(content: bytes, origin: str) -> Array:
    from PIL import Image

    with blamed_on(f"{origin} is no image", "Store each image's encoded bytes."):
        image = Image.open(io.BytesIO(content))
        pixels = np.asarray(image.convert("L" if image.mode in ("1", "L", "LA") else "RGB"))
    return np.atleast_3d(pixels).transpose(2, 0, 1)
