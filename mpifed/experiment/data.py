"""The `[data]` and `[partition]` sections."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from mpifed.errors import BadInput
from mpifed.experiment.fields import (
    Clients,
    Count,
    FilePath,
    Fraction,
    NonNegative,
    Positive,
    Section,
    Seed,
    UserCode,
    changed_keys,
    setting,
)
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

Normalize = Literal["none", "channel", "feature"]
_NORMALIZE = "Standardize by `channel` or by `feature`, from training samples only, or `none`"
_AUGMENT = "Pad training images by 4 (with 0 if `true`, or by `reflect`), crop at random and flip half"
_Missing = Literal["refuse", "drop", "mean"]
_MISSING = "Gaps in the inputs: `refuse`, `drop` or `mean`"
_Side = Annotated[int, Field(ge=1, le=4096)]


def _checked_augment(value: Any) -> Any:
    if type(value) is bool or value == "reflect":
        return value
    raise ValueError("should be true, false or reflect")


_Augment = Annotated[bool | str, BeforeValidator(_checked_augment)]


GivenClasses = int | list[int] | list[str] | None


class DataSettings(Section):
    kind: str
    normalize: Normalize = setting(_NORMALIZE, "none")
    is_generated: ClassVar[bool] = False
    """If so, the settings define the samples, whose last bits may depend on the CPU."""
    task: ClassVar[str | None] = None
    """Set if the data brings a task of its own."""

    @property
    def augmentation(self) -> bool | str:
        return getattr(self, "augment", False)

    is_picture_folder: ClassVar[bool] = False

    @property
    def given_classes(self) -> GivenClasses:
        return getattr(self, "classes", None)

    @property
    def given_tokenizer(self) -> str | None:
        return getattr(self, "tokenizer", None)

    @property
    def label_columns(self) -> list[str]:
        return getattr(self, "labels", [])

    @property
    def factory_reference(self) -> str:
        return getattr(self, "factory", "")

    @property
    def draws_from_run_seed(self) -> bool:
        return self.kind == "quadratic" and bool(getattr(self, "clients", None))

    @property
    def may_hold_text(self) -> bool:
        return self.kind in ("leaf", "tff") or bool(getattr(self, "text", None) or self.given_tokenizer)

    def with_inputs(self, columns: list[str]) -> Self:
        return self.model_copy(update={"features": columns, "exclude": []}) if hasattr(self, "features") else self

    def for_scoring(self) -> Self:
        is_one_table = isinstance(self, Tabular) and not Path(self.path).is_dir()
        return self.model_copy(update={"client_per_file": False}) if is_one_table else self

    def without_columns(self, columns: Collection[str]) -> Self:
        keys = [key for key in ("client", "split") if getattr(self, key, None) in columns]
        return self.model_copy(update=dict.fromkeys(keys))


class Synthetic(DataSettings):
    kind: Literal["synthetic"]
    is_generated: ClassVar[bool] = True
    clients: Clients = setting("Number of clients", 30)
    alpha: NonNegative = setting("Spread of the clients' models", 1.0)
    beta: NonNegative = setting("Spread of the clients' inputs", 1.0)
    size_scale: Positive = setting("Multiplies each client's sample count", 1.0)
    seed: Seed = setting("Chooses the instance", 0)


class Quadratic(DataSettings):
    kind: Literal["quadratic"]
    is_generated: ClassVar[bool] = True
    task: ClassVar[str | None] = "quadratic"
    optima: list[list[float]] | None = setting("Each client's optimum", None)
    weights: list[Positive] | None = setting("Each client's weight; equal if unset", None)
    clients: Clients | None = setting("Draw this many optima from N(0, 0.01 I) instead", None)
    dimension: Count | None = setting("Length of the drawn optima", None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        drawn = (self.clients, self.dimension)
        if (None in drawn) if self.optima is None else any(drawn):
            raise BadInput("Quadratic data needs either data.optima, or data.clients and data.dimension.")
        if self.optima is not None and (len({len(row) for row in self.optima}) != 1 or not self.optima[0]):
            raise BadInput("data.optima should list one vector a client, all of one length.")
        clients = self.clients or len(self.optima or ())
        if self.weights is not None and len(self.weights) != clients:
            raise BadInput(f"data.weights has {len(self.weights)} entries. Give {clients}, one a client.")
        return self

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if experiment.model.chooses_a_model:
            yield "Quadratic data brings its own model and loss. Remove the [model] settings."
        if experiment.partition.kind != "natural" or set(changed_keys(experiment.partition)) - {"clients"}:
            yield "Quadratic data has one point a client, which cannot be split. Remove [partition]."
        if self.normalize != "none":
            yield "data.normalize would move the quadratics' optima. Remove it."
        if self.weights and experiment.algorithm.weights == "uniform":
            yield 'algorithm.weights = "uniform" would ignore data.weights. Remove one of them.'


class Images(DataSettings):
    kind: Literal["mnist", "fashion_mnist", "emnist", "cifar10", "cifar100"]
    normalize: Normalize = setting(_NORMALIZE, "channel")
    path: FilePath | None = setting("Folder of the files; the cache's `downloads` if unset", None)
    download: bool = setting("Fetch missing files", True)
    augment: _Augment = setting(_AUGMENT, False)
    pool: bool = setting("Merge the official test set into the rest before partitioning", False)
    split: Literal["balanced", "byclass", "bymerge", "digits", "letters", "mnist"] | None = setting(
        "Which EMNIST; `balanced` if unset", None
    )

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.split and self.kind != "emnist":
            yield f"data.split chooses among EMNIST's sets and means nothing for {self.kind}. Remove it."


_Names = Annotated[list[str], Field(min_length=1)]


def _checked_classes(value: Any) -> Any:
    is_count = type(value) is int and 2 <= value <= 10**6
    is_list = isinstance(value, list) and {type(label) for label in value} in ({int}, {str})
    if is_count or (is_list and 2 <= len(set(value)) == len(value)):
        return value
    raise ValueError("should be a count from 2 to 1,000,000, or a list of different labels")


class _Brought(DataSettings):
    classes: Annotated[int | list[int] | list[str], BeforeValidator(_checked_classes)] | None = setting(
        "A count or a list of labels, if not those that occur", None
    )
    augment: _Augment = setting(_AUGMENT, False)


class _MaybeText(_Brought):
    tokenizer: str | None = setting("For text: `characters`, `words`, or a Hugging Face name or folder", None)
    max_length: Annotated[int, Field(ge=2, le=10**6)] | None = setting("Cut texts after this many tokens", None)


class DataFile(_MaybeText):
    kind: Literal["npz", "leaf", "tff"]
    path: FilePath = setting("The file or folder")
    missing: _Missing = setting(_MISSING, "refuse")


class Tabular(_MaybeText):
    kind: Literal["csv", "jsonl", "parquet"]
    path: FilePath = setting("The file or folder")
    label: str | _Names = setting("The column to predict, or a list of them", "label")
    client: str | None = setting("The column of client ids", None)
    client_per_file: bool = setting("Each file of the folder is a client, named by its stem or its folder", False)
    features: _Names | None = setting("The input columns; all the others but ids and row numbers if unset", None)
    exclude: list[str] = setting("Columns that are no input", [])
    split: str | None = setting("A column of `train`, `validation` and `test`", None)
    text: str | None = setting("The column of text, which is then the only input", None)
    categorical: list[str] | Literal["auto"] = setting("Columns to encode one-hot; `auto` takes those of words", [])
    missing: _Missing = setting(_MISSING, "refuse")

    def problems(self, experiment: "Sections") -> Iterator[str]:
        changed = set(changed_keys(self))
        if self.client and self.client_per_file:
            yield "data.client and data.client_per_file both name the clients. Keep one."
        if self.features and self.exclude:
            yield "data.features and data.exclude both choose the inputs. Keep one."
        if self.text and (others := changed & {"features", "categorical", "missing"}):
            yield f"data.text is the only input, so data.{min(others)} means nothing. Remove it."
        if self.text and experiment.model.task == "tokens" and "label" in changed:
            yield "Under model.task = tokens, a text's target is its next token. Remove data.label, or model.task."

    @property
    def labels(self) -> list[str]:
        return [self.label] if isinstance(self.label, str) else self.label

    @property
    def encodes(self) -> bool:
        return bool(self.categorical) or self.missing != "refuse"


class ImageFolder(_Brought):
    kind: Literal["image_folder"]
    is_picture_folder: ClassVar[bool] = True
    normalize: Normalize = setting(_NORMALIZE, "channel")
    path: FilePath = setting("The file or folder")
    image_size: _Side | Annotated[list[_Side], Field(min_length=2, max_length=2)] | None = setting(
        "Resize to this side, or to `[height, width]`", None
    )


class UserData(_MaybeText, UserCode):
    kind: Literal["python"]


class _Partition(Section):
    test_fraction: Fraction = setting("Share of each client's samples held out for testing", 0.0)
    validation_fraction: Fraction = setting("Share held out for validation", 0.0)
    unseen_fraction: Fraction = setting("Share of the clients that never train, and are scored apart", 0.0)
    hold_out: Literal["auto", "random", "last"] = setting(
        "Which samples are held out: `random`, each client's `last`, or by `auto` the last of sliding windows", "auto"
    )
    seed: Seed | None = setting("Seed of the partition and hold-out; the run's if unset", None)
    traits = (Trait.SCORES_GLOBAL_MODEL.where("unseen_fraction"),)

    @property
    def holds_out(self) -> bool:
        return bool(self.test_fraction or self.validation_fraction or self.unseen_fraction)

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.test_fraction + self.validation_fraction >= 1:
            yield "partition.test_fraction and validation_fraction leave nothing to train on. Lower them."


class Natural(_Partition):
    kind: Literal["natural"]
    clients: Clients | None = setting("Must match the data's own count, if set", None)


class _Dealt(_Partition):
    clients: Clients = setting("Number of clients", 16)


class Iid(_Dealt):
    kind: Literal["iid"]


class Dirichlet(_Dealt):
    kind: Literal["dirichlet"]
    alpha: Positive = setting("Concentration of each class's shares; smaller is more skewed")
    min_samples: Annotated[int, Field(ge=0, le=10**9)] = setting("Top smaller clients up to this", 1)
    capped: bool = setting("A client that holds its even share gets none of the later classes", False)


class Labels(_Dealt):
    kind: Literal["labels"]
    per_client: Count = setting("Labels that each client holds")
    size_sigma: Annotated[float, Field(ge=0, le=50)] = setting("Lognormal spread of a label's shares", 0.0)
    drawn: bool = setting("Draw each client's labels after its first at random, as NIID-Bench does", False)


class Quantity(_Dealt):
    kind: Literal["quantity"]
    alpha: Positive = setting("Concentration of the clients' sizes; smaller is more skewed")


Partition = Natural | Iid | Dirichlet | Labels | Quantity
