"""The keys that every format of table has."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field

from mpifed.experiment.data import DataFileSettings
from mpifed.experiment.fields import changed_keys, setting

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

_Names = Annotated[list[str], Field(min_length=1)]


class TableSettings(DataFileSettings):
    """Which columns of a table have which role."""

    label: str | _Names = setting("The column to predict, or a list of them", "label")
    client: str | None = setting("The column of client ids", None)
    client_per_file: bool = setting("Each file of the folder is a client, named by its stem or its folder", False)
    features: _Names | None = setting("The input columns; all the others but ids and row numbers if unset", None)
    exclude: list[str] = setting("Columns that are no input", [])
    split: str | None = setting("A column of `train`, `validation` and `test`", None)
    text: str | None = setting("The column of text, which is then the only input", None)
    categorical: list[str] | Literal["auto"] = setting("Columns to encode one-hot; `auto` takes those of words", [])

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.client and self.client_per_file:
            yield "data.client and data.client_per_file both name the clients. Keep one."
        if self.features and self.exclude:
            yield "data.features and data.exclude both choose the inputs. Keep one."
        if not self.text:
            return
        changed = set(changed_keys(self))
        if idle_keys := changed & {"features", "categorical", "missing"}:
            yield f"data.text is the only input, so data.{min(idle_keys)} means nothing. Remove it."
        if experiment.model.task == "tokens" and "label" in changed:
            yield "Under model.task = tokens, a text's target is its next token. Remove data.label, or model.task."

    @property
    def encodes_columns(self) -> bool:
        """Whether inputs may hold words or gaps, and so go through `tables.encoding`."""
        return bool(self.categorical) or self.missing != "refuse"

    @property
    def label_columns(self) -> list[str]:
        return [self.label] if isinstance(self.label, str) else self.label

    @property
    def may_hold_text(self) -> bool:
        return bool(self.text or self.tokenizer)

    def with_inputs(self, columns: list[str]) -> Self:
        return self.model_copy(update={"features": columns, "exclude": []})

    def without_columns(self, columns: Collection[str]) -> Self:
        roles = {"client": self.client, "split": self.split}
        return self.model_copy(update={key: None for key, column in roles.items() if column in columns})

    def for_scoring(self) -> Self:
        return self if Path(self.path).is_dir() else self.model_copy(update={"client_per_file": False})
