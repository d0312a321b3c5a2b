"""The role of each column of a table: label, client, split, input or none."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from mpifed.data.splits import SPLITS
from mpifed.data.tables.dates import holds_dates, holds_numbered_dates, may_hold_dates_of_pandas
from mpifed.data.tables.files import TableFile
from mpifed.data.tables.identifiers import is_id, is_named_like_an_id, may_give_the_label_away
from mpifed.data.tables.settings import TableSettings
from mpifed.errors import BadInput, MissingColumns, abridged, suggestion
from mpifed.formats.sheet import column_key
from mpifed.ragged import Array

FOR_DATES = "Name it in data.exclude, or replace it by numbers such as an age or the hour of the day."
_ROWS_FOR_EACH_DATE = 5


class ColumnRoles:
    """What each column is for. It learns that from each file's header, and then from the table's first rows.

    Unless the settings list them, the inputs are the first file's. They go by name, as files may differ in their order.
    """

    def __init__(self, settings: TableSettings, predicts_next: bool) -> None:
        self.settings = settings
        self.labels = [] if predicts_next and settings.text_columns else settings.label_columns
        self.inputs = list(settings.text_columns or settings.features or ())
        self.suspects: list[str] = []
        """Columns that may hold anything: those named like ids, and after `judge_values` those that are ids."""
        self._non_inputs = [*self.labels, *filter(None, (settings.client, settings.split))]
        self._chooses_inputs = not self.inputs
        self._is_first_file = True
        self._ids: list[str] = []
        self._all_names: dict[str, None] = {}
        self._namesakes = set[str]()
        """Columns such as `Label` beside `label`, of which only the one that is named exactly is read."""
        for label in self.labels:
            if column_key(label) in _keys(self.inputs):
                subject = "data.text is" if settings.text else "data.features includes"
                raise BadInput(f"{subject} the label, {label}. Remove it there.")

    @property
    def used(self) -> list[str]:
        """The columns that have a role."""
        return [*self._non_inputs, *self.inputs]

    @property
    def sole_input(self) -> str | None:
        """The input, if there is just one and it is no text. Only such an input may be an image, or tokens."""
        if self.settings.text_columns:
            return None
        inputs = [name for name in self.inputs if name not in self.suspects]
        return inputs[0] if len(inputs) == 1 else None

    def is_categorical(self, name: str) -> bool:
        """Tell whether `data.categorical` lists a column."""
        listed = self.settings.categorical
        return listed != "auto" and column_key(name) in _keys(listed)

    def required_in(self, file: TableFile) -> list[str]:
        """Return the columns that the file itself must have, since its folders do not give them."""
        from_folders = _keys(file.folder_values)
        return [name for name in self.used if column_key(name) not in from_folders]

    def columns_to_read(self, file: TableFile, header: Sequence[str], index: Collection[str] = ()) -> list[str]:
        """Take note of a file's columns, of which `index` number its rows. Return those that have a role."""
        stored = _keys(header)
        from_folders = {name: value for name, value in file.folder_values.items() if column_key(name) not in stored}
        names = [*header, *from_folders]
        keys = _keys(names)
        if missing := [name for name in self.used if column_key(name) not in keys]:
            message = f"{file.path} has no column {abridged(missing)}. Name one of {abridged(names)}."
            raise MissingColumns(message, missing)
        if self._is_first_file:
            self._is_first_file = False
            for name in self.settings.exclude:
                if column_key(name) not in keys:
                    raise BadInput(f"data.exclude has {name}, which {file.path} lacks. {suggestion(name, names)}")
            if self._chooses_inputs:
                self._choose_inputs(header, from_folders, index)

        named_exactly = _keys(set(names).intersection(self.used))
        self._namesakes |= {name for name in set(names).difference(self.used) if column_key(name) in named_exactly}
        self._all_names |= dict.fromkeys(names)
        return [name for name in self.used if column_key(name) in stored]

    def judge_values(self, portions: Sequence[Mapping[str, Array]]) -> bool:
        """Refuse dates and leave out ids, judged by the table's first rows. Return whether to read those again."""
        if self.settings.text_columns or not portions:
            return False
        labels = [portion[self.labels[0]] for portion in portions if self.labels]
        ids = []
        for name in self.inputs:
            values = [portion[name] for portion in portions]
            self._refuse_dates(name, values)
            if not self._chooses_inputs or self.is_categorical(name):
                continue
            if is_id(name, values):
                ids.append(name)
            elif may_give_the_label_away(name, values, labels):
                raise BadInput(
                    f"{self.settings.path}: the column {name} counts up by one, and the label goes with it. If it "
                    "numbers the rows, name it in data.exclude. If it is an input, list the inputs in data.features."
                )
        were_misjudged = ids != self.suspects
        self._ids += ids
        self.suspects = ids
        self.inputs = [name for name in self.inputs if name not in ids]
        self._require_inputs()
        return were_misjudged

    def notes(self) -> list[str]:
        """Return notes on the roles that the settings did not give."""
        notes = []
        if self._chooses_inputs:
            notes.append(f"The inputs are the columns {abridged(self.inputs)}. data.features chooses others.")
        for name in self._all_names:
            if not self.settings.client and column_key(name) in ("client", "client_id"):
                notes.append(f'To take the clients from the column {name}, set data.client = "{name}".')
        if self._ids:
            notes.append(
                f"Left out as an id or a row number: the column {abridged(self._ids)}. "
                "If it is an input, list the inputs in data.features."
            )
        return notes

    def unused(self) -> list[str]:
        """Return the columns of the files so far that have no role, and are no ids."""
        accounted_for = _keys([*self.used, *self._ids])
        return [name for name in self._all_names if column_key(name) not in accounted_for or name in self._namesakes]

    def _choose_inputs(self, header: Sequence[str], from_folders: Mapping[str, str], index: Collection[str]) -> None:
        names = list(header)
        # A folder such as split=test gives the split, and with a file a client, any folder describes the client.
        if not self.settings.client_per_file:
            names += [name for name, value in from_folders.items() if value.casefold() not in SPLITS]
        taken = _keys([*self._non_inputs, *self.settings.exclude])
        names = [name for name in names if column_key(name) not in taken]
        self._ids = [name for name in names if name in index and not self.is_categorical(name)]
        self.inputs = [name for name in names if name not in self._ids]
        self.suspects = [name for name in self.inputs if is_named_like_an_id(name)]
        self._require_inputs()

    def _require_inputs(self) -> None:
        if self.inputs:
            return
        if self._ids:
            raise BadInput(
                f"{self.settings.path} has no inputs but {abridged(self._ids)}, which looks like an id or a row "
                "number. If it is an input, name it in data.features."
            )
        raise BadInput(f"{self.settings.path} has no columns besides {abridged(self._non_inputs)}. Add the inputs.")

    def _refuse_dates(self, name: str, values: Sequence[Array]) -> None:
        if self.is_categorical(name) and _repeat_often(values):
            return  # A few dates may stand for the waves of a survey.
        subject = f"{self.settings.path}: the column {name}"
        if holds_dates(values):
            raise BadInput(f"{subject} holds dates, which are no input. {FOR_DATES}")
        if self._chooses_inputs and self._seem_dates_as_numbers(name, values):
            raise BadInput(
                f"{subject} holds dates, it seems, as numbers such as the milliseconds since 1970 that pandas writes "
                f"to JSON. Dates are no input. {FOR_DATES} If it holds plain numbers, list the inputs in data.features."
            )

    def _seem_dates_as_numbers(self, name: str, values: Sequence[Array]) -> bool:
        if not self.is_categorical(name) and holds_numbered_dates(name, values):
            return True
        if not self.settings.lacks_a_type_for_dates:
            return False
        return may_hold_dates_of_pandas(name, values) and not is_id(name, values)


def _repeat_often(portions: Sequence[Array]) -> bool:
    cells = [cell for portion in portions for cell in np.ravel(portion).tolist()]
    return len(set(cells)) * _ROWS_FOR_EACH_DATE <= len(cells)


def _keys(names: Iterable[str]) -> set[str]:
    return set(map(column_key, names))
