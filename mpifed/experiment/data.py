"""The `[data]` section: what all its kinds have, and the keys that several share. The kinds are in `data/readers`."""

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field

from mpifed.experiment.fields import FilePath, Reference, Section, setting

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

_MAX_GIVEN_CLASSES = 10**6


def _checked_augment(value: Any) -> Any:
    if type(value) is bool or value == "reflect":
        return value
    raise ValueError("should be true, false or reflect")


def _checked_classes(value: Any) -> Any:
    is_count = type(value) is int and 2 <= value <= _MAX_GIVEN_CLASSES
    is_list = isinstance(value, list) and {type(label) for label in value} in ({int}, {str})
    if is_count or (is_list and 2 <= len(set(value)) == len(value)):
        return value
    raise ValueError("should be a count from 2 to 1,000,000, or a list of different labels")


Normalize = Literal["none", "channel", "feature"]
Augment = Annotated[bool | str, BeforeValidator(_checked_augment)]
Missing = Literal["refuse", "drop", "mean"]
GivenClasses = int | list[int] | list[str] | None
"""A count of classes that are numbered from 0, or a list of their labels."""

NORMALIZE = "Standardize by `channel` or by `feature`, from training samples only, or `none`"
AUGMENT = "Pad training images by 4 (with 0 if `true`, or by `reflect`), crop at random and flip half"
TRANSFORM = "A reference to a function that changes each training batch, such as torchvision's"
PATH = "The file or folder"


class DataSettings(Section):
    """All that the package may ask of the data's settings. A kind overrides the answers that differ for it."""

    kind: str
    normalize: Normalize = setting(NORMALIZE, "none")

    is_generated: ClassVar[bool] = False
    """Whether the settings define the samples, whose last bits may then depend on the CPU."""
    is_picture_folder: ClassVar[bool] = False
    """Whether a picture that is saved below `path` would be read as a sample."""
    task: ClassVar[str | None] = None
    """The task that the data brings with it, if any."""

    @property
    def augmentation(self) -> bool | str:
        return False

    @property
    def transform_reference(self) -> str | None:
        return None

    @property
    def given_classes(self) -> GivenClasses:
        return None

    @property
    def given_tokenizer(self) -> str | None:
        return None

    @property
    def token_limit(self) -> int | None:
        return None

    @property
    def may_hold_text(self) -> bool:
        return False

    @property
    def packs(self) -> bool:
        return False

    @property
    def text_unit(self) -> str | None:
        """What running text is cut into, if the data is such. A `row` is `token_limit` tokens of it."""
        return None

    @property
    def language_key(self) -> str | None:
        """The key that makes this a language model's data, and so implies the task `tokens`."""
        return None

    @property
    def label_columns(self) -> list[str]:
        return []

    @property
    def factory_reference(self) -> str:
        """The user's function that makes the samples, or an empty text."""
        return ""

    @property
    def draws_from_run_seed(self) -> bool:
        return False

    @property
    def pools_test_samples(self) -> bool:
        """Whether the data's own test samples are partitioned with the rest."""
        return False

    @property
    def client_weights(self) -> list[float] | None:
        """Each client's weight in the objective, if the data sets it."""
        return None

    def with_inputs(self, columns: list[str]) -> Self:
        """Return settings that read these columns as the inputs, in this order, if the data has columns."""
        return self

    def numbered_like(self, encoding: Mapping[str, Any]) -> Self:
        """Return settings that give numbered features the places that they have in `encoding`, if the data has any."""
        return self

    def without_columns(self, columns: Collection[str]) -> Self:
        """Return settings that take neither clients nor splits from these columns."""
        return self

    def for_scoring(self) -> Self:
        """Return settings for samples that are only scored, and so need not be laid out by client."""
        return self


class UserDataSettings(DataSettings):
    """The keys of any data that the user brings."""

    classes: Annotated[int | list[int] | list[str], BeforeValidator(_checked_classes)] | None = setting(
        "A count or a list of labels, if not those that occur", None
    )
    augment: Augment = setting(AUGMENT, False)
    transform: Reference | None = setting(TRANSFORM, None)

    @property
    def augmentation(self) -> bool | str:
        return self.augment

    @property
    def transform_reference(self) -> str | None:
        return self.transform

    @property
    def given_classes(self) -> GivenClasses:
        return self.classes


class TextDataSettings(UserDataSettings):
    """The keys of data whose samples may be texts."""

    tokenizer: str | None = setting("For text: `characters`, `words`, or a Hugging Face name or folder", None)
    max_length: Annotated[int, Field(ge=2, le=10**6)] | None = setting("Cut texts after this many tokens", None)
    pack: bool = setting("Join each client's texts, and cut them into rows of `max_length`", False)

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.pack and not self.max_length:
            yield "data.pack cuts texts into rows of data.max_length tokens. Set that too."
        model = experiment.model
        if self.language_key and (model.task != "tokens" or model.loss == "mse"):
            yield f"data.{self.language_key} is for a language model. Remove model.task and model.loss, or that key."

    @property
    def packs(self) -> bool:
        return self.pack

    @property
    def language_key(self) -> str | None:
        return "pack" if self.pack else None

    @property
    def given_tokenizer(self) -> str | None:
        return self.tokenizer

    @property
    def token_limit(self) -> int | None:
        return self.max_length

    @property
    def may_hold_text(self) -> bool:
        return bool(self.tokenizer)


class DataFileSettings(TextDataSettings):
    """The keys of files of numbers or texts."""

    path: FilePath = setting(PATH)
    missing: Missing = setting("Gaps in the inputs: `refuse`, `drop` or `mean`", "refuse")
