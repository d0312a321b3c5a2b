"""The keys that every format of table has."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field

from mpifed.data.text.prompts import checked_prompt, columns_in
from mpifed.experiment.data import DataFileSettings
from mpifed.experiment.fields import changed_keys, setting
from mpifed.formats.sheet import column_key

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

_Names = Annotated[list[str], Field(min_length=1)]
_Column = Annotated[str, Field(min_length=1)]
_TwoColumns = Annotated[list[str], Field(min_length=2, max_length=2)]


class TableSettings(DataFileSettings):
    """Which columns of a table have which role."""

    lacks_a_type_for_dates: ClassVar[bool] = False
    """Whether the programs that write this format turn dates into plain numbers."""

    label: str | _Names = setting("The column to predict, or a list of them", "label")
    client: str | None = setting("The column of client ids", None)
    client_per_file: bool = setting("Each file of the folder is a client, named by its stem or its folder", False)
    features: _Names | None = setting("The input columns; all the others but ids and row numbers if unset", None)
    exclude: list[str] = setting("Columns that are no input", [])
    split: str | None = setting("A column of `train`, `validation` and `test`", None)
    text: str | _TwoColumns | None = setting("The column of text, or a pair of them. It is then the only input", None)
    prompt: Annotated[_Column, AfterValidator(checked_prompt)] | None = setting(
        "The column of prompts, or a template with columns in braces", None
    )
    answer: _Column | None = setting("The column of answers to `prompt`. Only they count in the loss", None)
    messages: _Column | None = setting("The column of chats. Only the assistant's turns count in the loss", None)
    categorical: list[str] | Literal["auto"] = setting("Columns to encode one-hot; `auto` takes those of words", [])

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.client and self.client_per_file:
            yield "data.client and data.client_per_file both name the clients. Keep one."
        if self.features and self.exclude:
            yield "data.features and data.exclude both choose the inputs. Keep one."
        yield from self._text_problems(predicts_next=experiment.model.task == "tokens")
        yield from super().problems(experiment)

    def _text_problems(self, predicts_next: bool) -> Iterator[str]:
        if bool(self.prompt) != bool(self.answer):
            yield "data.prompt and data.answer go together. Set both, or for plain text data.text."
        keys = [key for key in ("text", "prompt", "messages") if getattr(self, key)]
        if len(keys) > 1:
            yield f"data.{keys[0]} and data.{keys[1]} both give the text. Keep one."
        if not keys:
            return
        changed = set(changed_keys(self))
        if idle_keys := changed & {"features", "categorical", "missing"}:
            yield f"data.{keys[0]} is the only input, so data.{min(idle_keys)} means nothing. Remove it."
        if predicts_next and "label" in changed:
            yield (
                "Under model.task = tokens, a text's target is its next token. Remove data.label, or model.task. "
                "To learn answers to prompts, name the columns in data.prompt and data.answer."
            )
        if predicts_next and isinstance(self.text, list):
            yield "A pair of texts has no next token. For a language model, set data.prompt and data.answer."
        if self.pack and not self.text:
            yield f"data.pack would cut answers off from their prompts. Remove it, or data.{keys[0]}."
        if len(set(map(column_key, self.text_columns))) < len(self.text_columns):
            yield "The model would see one column twice, or an answer in its own prompt. Name each column once."

    @property
    def text_columns(self) -> list[str]:
        """The columns that make a sample's text. A prompt's come before the answer's."""
        if self.prompt and self.answer:
            return [*columns_in(self.prompt), self.answer]
        if isinstance(self.text, list):
            return self.text
        return [column for column in (self.text, self.messages) if column]

    @property
    def language_key(self) -> str | None:
        if self.prompt or self.messages:
            return "prompt" if self.prompt else "messages"
        return super().language_key

    @property
    def encodes_columns(self) -> bool:
        """Whether inputs may hold words or gaps, and so go through `tables.encoding`."""
        return bool(self.categorical) or self.missing != "refuse"

    @property
    def label_columns(self) -> list[str]:
        return [self.label] if isinstance(self.label, str) else self.label

    @property
    def may_hold_text(self) -> bool:
        return bool(self.text_columns or self.tokenizer)

    def with_inputs(self, columns: list[str]) -> Self:
        return self.model_copy(update={"features": columns, "exclude": []})

    def without_columns(self, columns: Collection[str]) -> Self:
        roles = {"client": self.client, "split": self.split}
        return self.model_copy(update={key: None for key, column in roles.items() if column in columns})

    def for_scoring(self) -> Self:
        return self if Path(self.path).is_dir() else self.model_copy(update={"client_per_file": False})
