"""CSV files."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from mpifed.data.readers.tables import NO_INPUT, Columns
from mpifed.data.samples import Samples
from mpifed.files.sheet import PLAIN_NUMBER, Sheet


def csv_samples(file: Path, columns: Columns, blank: Samples) -> Iterator[Samples]:
    sheet, settings = Sheet(file, required=[*columns.required, *columns.inputs]), columns.settings
    columns.meet(file, sheet.columns)
    numbers, words = ([], columns.inputs) if settings.text or settings.encodes else (columns.inputs, [])
    cells = sheet.read(
        numbers, [*columns.roles, *words], columns.labels, optional=words, cure=f"{PLAIN_NUMBER} {NO_INPUT}"
    )
    values = cells.text | dict(zip(numbers, cells.numbers.T, strict=True))
    yield columns.samples(dataclasses.replace(blank, lines=cells.lines), values, cells.numbers)
