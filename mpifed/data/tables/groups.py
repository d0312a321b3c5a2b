"""The column that `partition.by` names. It is read beside the others, and keeps whatever role it has."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpifed.data.arrays import as_text, holds_numbers
from mpifed.data.samples import Samples
from mpifed.data.tables.categories import categories_of, is_gap
from mpifed.data.tables.roles import ColumnRoles
from mpifed.data.tables.rows import Rows
from mpifed.data.tables.settings import TableSettings
from mpifed.errors import BadInput
from mpifed.formats.numbers import as_number
from mpifed.formats.sheet import column_key
from mpifed.ragged import Array


class GroupedRoles(ColumnRoles):
    """The roles of a table's columns, of which one also gives each sample's group."""

    def __init__(self, settings: TableSettings, predicts_next: bool, group_column: str) -> None:
        self._group_column = group_column
        super().__init__(settings, predicts_next)

    @property
    def used(self) -> list[str]:
        used = super().used
        return used if self._spelling_among(used) else [*used, self._group_column]

    def with_groups(self, rows: Rows) -> Rows:
        """Return the rows with the group of each."""
        group = rows.values[self._spelling_among(self.used)]
        if group.ndim != 1 or not (holds_numbers(group) or group.dtype.kind == "U"):
            raise BadInput(
                f"{rows.blank.origin}: partition.by needs one word or number a row, and {self._group_column} "
                "holds more. Name another column."
            )
        return replace(rows, blank=replace(rows.blank, group=group.copy()))  # A view would keep the inputs in memory.

    def _spelling_among(self, names: Sequence[str]) -> str:
        key = column_key(self._group_column)
        return next((name for name in names if column_key(name) == key), "")


def joined_groups(portions: Sequence[Samples]) -> Array | None:
    """Return all samples' groups: as floats with NaN for a gap, or else as the numbers of their categories."""
    groups = [samples.group for samples in portions if samples.group is not None]
    if not groups:
        return None
    if all(map(holds_numbers, groups)):
        return np.concatenate(groups, dtype=np.float64)
    distinct, places = np.unique(np.concatenate([as_text(group) for group in groups]), return_inverse=True)
    words = distinct.tolist()
    numbers = [as_number(word) for word in words]
    if all(is_gap(word) for word, number in zip(words, numbers, strict=True) if math.isnan(number)):
        return np.array(numbers)[places]
    categories = categories_of([words])
    return np.array([categories.numbers[word] for word in words])[places]
