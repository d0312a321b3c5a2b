"""The role of each column of a table: label, client, split, input or none."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from mpifed.data.splits import PARTS
from mpifed.data.tables.dates import holds_dates, holds_numbered_dates
from mpifed.data.tables.files import TableFile
from mpifed.data.tables.identifiers import is_id, is_named_like_an_id, may_give_the_label_away
from mpifed.errors import BadInput, MissingColumns, abridged, suggestion
from mpifed.experiment.data import Tabular
from mpifed.formats.sheet import column_key
from mpifed.ragged import Array

FOR_DATES = "Name it in data.exclude, or replace it by numbers such as an age or the hour of the day."
_ROWS_FOR_EACH_DATE = 5


class Columns:
    """The inputs are the first file's, by name, since other files may order theirs otherwise."""

    def __init__(self, settings: Tabular, predicts_next: bool) -> None:
        self.settings = settings
        self.labels = [] if predicts_next and settings.text else settings.labels
        self.roles = [*self.labels, *filter(None, (settings.client, settings.split))]
        self.inputs = [settings.text] if settings.text else list(settings.features or ())
        self.suspects: list[str] = []
        """Columns that may hold anything: those named like ids, and after `settle` those that are ids."""
        self._chooses_inputs = not self.inputs
        self._is_first_file = True
        self._ids: list[str] = []
        self._met: dict[str, None] = {}
        self._namesakes = set[str]()
        """Columns such as `Label` beside `label`, of which only the one that is named exactly is read."""
        if labels := [name for name in self.labels if column_key(name) in map(column_key, self.inputs)]:
            raise BadInput(
                f"data.{'text is' if settings.text else 'features includes'} the label, {labels[0]}. Remove it there."
            )

    @property
    def sole_input(self) -> str | None:
        """Only a lone input may be an image, or tokens."""
        inputs = [name for name in self.inputs if name not in self.suspects]
        return inputs[0] if len(inputs) == 1 else None

    def is_categorical(self, name: str) -> bool:
        """Whether `data.categorical` lists it."""
        listed = self.settings.categorical
        return listed != "auto" and column_key(name) in map(column_key, listed)

    def required_in(self, file: TableFile) -> list[str]:
        """The columns that the file itself must have."""
        given = set(map(column_key, file.folder_values))
        return [name for name in (*self.roles, *self.inputs) if column_key(name) not in given]

    def meet(self, file: TableFile, stored: Sequence[str], index: Collection[str] = ()) -> list[str]:
        """Takes a file's columns, of which `index` number its rows. Returns the roles and inputs that it stores."""
        stored_keys = set(map(column_key, stored))
        from_folders = {key: value for key, value in file.folder_values.items() if column_key(key) not in stored_keys}
        names = [*stored, *from_folders]
        keys = set(map(column_key, names))
        if missing := [name for name in (*self.roles, *self.inputs) if column_key(name) not in keys]:
            message = f"{file.path} has no column {abridged(missing)}. Name one of {abridged(names)}."
            raise MissingColumns(message, missing)
        if self._is_first_file:
            if strays := [name for name in self.settings.exclude if column_key(name) not in keys]:
                raise BadInput(f"data.exclude has {strays[0]}, which {file.path} lacks. {suggestion(strays[0], names)}")
            if self._chooses_inputs:
                self._choose_inputs(stored, from_folders, index)
        self._is_first_file = False
        self._met |= dict.fromkeys(names)
        used = (*self.roles, *self.inputs)
        found_exactly = {column_key(name) for name in used if name in names}
        self._namesakes |= {name for name in names if name not in used and column_key(name) in found_exactly}
        return [name for name in (*self.roles, *self.inputs) if column_key(name) in stored_keys]

    def settle(self, portions: Sequence[Mapping[str, Array]]) -> bool:
        """Refuses dates and leaves out ids, judged by the table's first rows. Returns whether to read them again."""
        if self.settings.text or not portions:
            return False
        ids = []
        labels = [portion[self.labels[0]] for portion in portions if self.labels]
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
        has_changed = ids != self.suspects
        self._ids += ids
        self.suspects = ids
        self.inputs = [name for name in self.inputs if name not in ids]
        self._require_inputs()
        return has_changed

    def notes(self) -> list[str]:
        """On the files met so far."""
        notes = []
        if self._chooses_inputs:
            notes.append(f"The inputs are the columns {abridged(self.inputs)}. data.features chooses others.")
        for name in self._met:
            if not self.settings.client and column_key(name) in ("client", "client_id"):
                notes.append(f'To take the clients from the column {name}, set data.client = "{name}".')
        if self._ids:
            notes.append(
                f"Left out as an id or a row number: the column {abridged(self._ids)}. "
                "If it is an input, list the inputs in data.features."
            )
        return notes

    def unused(self) -> list[str]:
        """The columns met so far that have no role, and are no ids."""
        used = set(map(column_key, (*self.roles, *self.inputs, *self._ids)))
        return [name for name in self._met if column_key(name) not in used or name in self._namesakes]

    def _choose_inputs(self, stored: Sequence[str], from_folders: Mapping[str, str], index: Collection[str]) -> None:
        # A folder such as split=test gives the split, and with a file a client, any folder describes the client.
        names = [*stored]
        if not self.settings.client_per_file:
            names += [key for key, value in from_folders.items() if value.casefold() not in PARTS]
        taken = set(map(column_key, (*self.roles, *self.settings.exclude)))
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
        raise BadInput(f"{self.settings.path} has no columns besides {abridged(self.roles)}. Add the inputs.")

    def _refuse_dates(self, name: str, values: Sequence[Array]) -> None:
        if self.is_categorical(name):
            # A few dates may stand for the waves of a survey.
            cells = [cell for portion in values for cell in np.ravel(portion).tolist()]
            is_refused = holds_dates(values) and len(set(cells)) * _ROWS_FOR_EACH_DATE > len(cells)
        else:
            is_refused = holds_dates(values) or (self._chooses_inputs and holds_numbered_dates(name, values))
        if is_refused:
            raise BadInput(f"{self.settings.path}: the column {name} holds dates, which are no input. {FOR_DATES}")
