"""Parquet files, and folders of shards as Hugging Face lays them out."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.labels import UNLABELLED
from mpifed.data.readers.tables import NO_INPUT, choose_features, id_warnings, roles, with_split
from mpifed.data.samples import Samples, Source, as_array
from mpifed.data.splits import TRAIN, parts_of_files
from mpifed.errors import BadInput, abridged, blamed_on, reading_file
from mpifed.experiment.data import Tabular
from mpifed.ragged import Array

_ROWS_AT_ONCE = 8192


def parquet_source(settings: Tabular) -> Source:
    path = Path(settings.path)
    parts, notes = parts_of_files(sorted(path.rglob("[!.]*.parquet")), path) if path.is_dir() else ({path: TRAIN}, [])
    if not parts:
        raise BadInput(f"{path} holds no *.parquet files. Check data.path.")

    def read() -> Iterator[Samples]:
        features: list[str] = []  # the first file's, by name, since shards may order their columns otherwise
        for file, part in parts.items():
            yield from _file_samples(settings, file, part, features)

    return Source(read, list(parts), notes)


def _file_samples(settings: Tabular, file: Path, part: int, features: list[str]) -> Iterator[Samples]:
    try:
        from pyarrow import parquet, types
    except ImportError:
        raise BadInput("Parquet needs pyarrow. Install it with `pip install pyarrow`.") from None
    with reading_file(file, f"Cannot read {file}", "Get a fresh copy."), parquet.ParquetFile(file) as table:
        schema, is_first = table.schema_arrow, not features
        columns = [name for name in schema.names if not name.startswith("__index_level_")]
        own, notes = choose_features(settings, columns) if is_first else ([], [])
        features += own
        if missing := [name for name in (*roles(settings), *features) if name not in columns]:
            raise BadInput(f"{file} has no column {abridged(missing)}. Name one of {abridged(columns)}.")
        first, are_images = 0, len(features) == 1 and types.is_struct(schema.field(features[0]).type)
        for rows in table.iter_batches(_ROWS_AT_ONCE, columns=[*roles(settings), *features]):
            values = {name: _column(rows[name], f"{file}, column {name}", first) for name in rows.schema.names}
            if text := [name for name in features if values[name].dtype.kind not in "biuf"]:
                raise BadInput(f"{file}: {abridged(text)} is not numeric. {NO_INPUT}")
            labels, inputs = values[settings.label], {name: values[name] for name in features}
            samples = Samples(
                str(file),
                _joined(list(inputs.values())),
                np.where(labels < 0, UNLABELLED, labels) if _is_class_label(schema, settings.label) else labels,
                values[settings.client] if settings.client else None,
                part,
                first_row=first,
                notes=notes,
                warnings=id_warnings(settings, inputs.items()) if is_first and not first else (),
                may_be_grey=are_images,
            )
            yield with_split(samples, values[settings.split]) if settings.split else samples
            first += rows.num_rows


def _is_class_label(schema: Any, column: str) -> bool:
    """Hugging Face's type for class numbers, among which a negative one means no label."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return bool(described.get("info", {}).get("features", {}).get(column, {}).get("_type") == "ClassLabel")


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
        contents = enumerate(column.field("bytes").to_pylist(), start=first)
        images = [_decoded(content, f"{origin}, sample {row}") for row, content in contents]
        channels = max(map(len, images))
        return as_array([np.broadcast_to(image, (channels, *image.shape[1:])) for image in images], origin)
    if types.is_primitive(column.type):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    return as_array(column.to_pylist(), origin)


def _decoded(content: bytes, origin: str) -> Array:
    from PIL import Image

    with blamed_on(f"{origin} is no image", "Store each image's encoded bytes."):
        image = Image.open(io.BytesIO(content))
        if image.mode.startswith(("I", "F")):  # 16 bits or more, which a conversion would clip to 255
            return np.asarray(image)[None]
        pixels = np.asarray(image.convert("L" if image.mode in ("1", "L", "LA") else "RGB"))
    return np.atleast_3d(pixels).transpose(2, 0, 1)
