"""What the readers of tables share. A format adds only its suffixes, and how to get rows out of one file."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import ClassVar

import numpy as np

from mpifed.data.readers.base import Reader
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Samples, Source
from mpifed.data.tables.encoding import encoded
from mpifed.data.tables.files import TableFile, table_files
from mpifed.data.tables.groups import GroupedRoles
from mpifed.data.tables.roles import ColumnRoles
from mpifed.data.tables.rows import Rows, as_samples, with_folder_values
from mpifed.data.tables.settings import TableSettings
from mpifed.errors import abridged

_ROWS_TO_JUDGE_BY = 20_000


class TableReader(Reader):
    """A file with one row a sample, or a folder of such files."""

    class Settings(TableSettings):
        pass

    settings: Settings
    suffixes: ClassVar[tuple[str, ...]]
    """The files to take from a folder. Messages name the first."""
    vague_suffixes: ClassVar[tuple[str, ...]] = ()
    """The files to take from a folder that has none of those, unless they look like descriptions."""

    def bookkeeping(self, files: Sequence[Path]) -> set[Path]:
        """Return those of a folder's files that belong to the format, and hold no samples."""
        return set()

    @abstractmethod
    def rows(self, file: TableFile, roles: ColumnRoles, blank: Samples) -> Iterator[Rows]:
        """Yield a file's rows, with the columns that `roles.columns_to_read` asks for once it has seen the header.

        `blank` has the file's name, split and client. Add the rows' places and any notes to it, and hand it back.
        """

    def source(self, recipe: Recipe) -> Source:
        files, notes = table_files(self.settings, self.suffixes, self.vague_suffixes, self.bookkeeping)

        def read() -> Iterator[Samples]:
            portions = self._samples(files, self._roles(recipe))
            return encoded(list(portions), self.settings) if self.settings.encodes_columns else portions

        return Source(read, [file.path for file in files], notes)

    def _roles(self, recipe: Recipe) -> ColumnRoles:
        predicts_next = recipe.task == "tokens"
        if recipe.group_column:
            return GroupedRoles(self.settings, predicts_next, recipe.group_column)
        return ColumnRoles(self.settings, predicts_next)

    def _samples(self, files: Sequence[TableFile], roles: ColumnRoles) -> Iterator[Samples]:
        portions = self._judged_rows(files, roles)
        role_notes = roles.notes()
        named = set[str]()
        for rows in portions:
            notes = list(role_notes)
            if unused := [name for name in roles.unused() if name not in named]:
                named.update(unused)
                notes.append(f"Left out of {self.settings.path}: the column {abridged(unused)}.")
            samples = as_samples(roles.with_groups(rows) if isinstance(roles, GroupedRoles) else rows, roles)
            yield replace(samples, notes=[*notes, *samples.notes])

    def _judged_rows(self, files: Sequence[TableFile], roles: ColumnRoles) -> Iterator[Rows]:
        """Let `roles` judge the first rows, and then return all rows as it has decided to read them."""
        portions = self._all_rows(files, roles)
        first_portions = []
        count = 0
        for rows in portions:
            first_portions.append(rows)
            count += rows.count
            if count >= _ROWS_TO_JUDGE_BY:
                break
        must_read_again = roles.judge_values([rows.values for rows in first_portions])
        return self._all_rows(files, roles) if must_read_again else chain(first_portions, portions)

    def _all_rows(self, files: Sequence[TableFile], roles: ColumnRoles) -> Iterator[Rows]:
        for file in files:
            client = None if file.client is None else np.array(file.client)
            blank = Samples(str(file.path), np.zeros(0), np.zeros(0), client, file.split)
            for rows in self.rows(file, roles, blank):
                yield with_folder_values(rows, file, roles)
