"""The `[data]`, `[partition]` and `[model]` sections."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from mpifed.errors import BadInput
from mpifed.experiment.fields import (
    Clients,
    Count,
    FilePath,
    Fraction,
    NonNegative,
    Positive,
    Reference,
    Section,
    Seed,
    UserCode,
    checked_reference,
    setting,
)

Normalize = Literal["none", "channel", "feature"]
_NORMALIZE = "Standardize by `channel` or by `feature`, from training samples only, or `none`"


class _Data(Section):
    normalize: Normalize = setting(_NORMALIZE, "none")
    is_generated: ClassVar[bool] = False
    """If so, the settings define the samples, whose last bits may depend on the CPU."""
    task: ClassVar[str | None] = None
    """Set if the data brings a task of its own."""

    @property
    def augments(self) -> bool:
        return False


class Synthetic(_Data):
    kind: Literal["synthetic"]
    is_generated: ClassVar[bool] = True
    clients: Clients = setting("Number of clients", 30)
    alpha: NonNegative = setting("Spread of the clients' models", 1.0)
    beta: NonNegative = setting("Spread of the clients' inputs", 1.0)
    size_scale: Positive = setting("Multiplies each client's sample count", 1.0)
    seed: Seed = setting("Chooses the instance", 0)


class Quadratic(_Data):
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


class Images(_Data):
    kind: Literal["mnist", "fashion_mnist", "emnist", "cifar10", "cifar100"]
    normalize: Normalize = setting(_NORMALIZE, "channel")
    path: FilePath | None = setting("Folder of the files; the cache's `downloads` if unset", None)
    download: bool = setting("Fetch missing files", True)
    augment: bool = setting("Pad by 4, crop at random and flip half of the training images", False)
    pool: bool = setting("Merge the official test set into the rest before partitioning", False)
    split: Literal["balanced", "byclass", "bymerge", "digits", "letters", "mnist"] | None = setting(
        "Which EMNIST; `balanced` if unset", None
    )

    @property
    def augments(self) -> bool:
        return self.augment


class DataFile(_Data):
    kind: Literal["npz", "leaf", "tff"]
    path: FilePath = setting("The file or folder")


class Tabular(_Data):
    kind: Literal["csv", "parquet"]
    path: FilePath = setting("The file, or a folder of Parquet shards")
    label: str = setting("The column to predict", "label")
    client: str | None = setting("The column of client ids", None)
    features: Annotated[list[str], Field(min_length=1)] | None = setting(
        "The input columns; all the others if unset", None
    )
    split: str | None = setting("A column of `train`, `validation` and `test`", None)


class UserData(_Data, UserCode):
    kind: Literal["python"]


Data = Synthetic | Quadratic | Images | DataFile | Tabular | UserData


class _Partition(Section):
    test_fraction: Fraction = setting("Share of each client's samples held out for testing", 0.0)
    validation_fraction: Fraction = setting("Share held out for validation", 0.0)
    seed: Seed | None = setting("Seed of the partition and hold-out; the run's if unset", None)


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


class Labels(_Dealt):
    kind: Literal["labels"]
    per_client: Count = setting("Labels that each client holds")
    size_sigma: Annotated[float, Field(ge=0, le=50)] = setting("Lognormal spread of a label's shares", 0.0)


class Quantity(_Dealt):
    kind: Literal["quantity"]
    alpha: Positive = setting("Concentration of the clients' sizes; smaller is more skewed")


Partition = Natural | Iid | Dirichlet | Labels | Quantity


def _checked_loss(loss: str) -> str:
    if loss in ("cross_entropy", "mse"):
        return loss
    if ":" not in loss:
        raise ValueError('should be cross_entropy, mse or a reference such as "file.py:name"')
    return checked_reference(loss)


class _Model(Section):
    loss: Annotated[str, AfterValidator(_checked_loss)] = setting(
        "`cross_entropy`, `mse` or a reference", "cross_entropy"
    )
    task: Literal["classification", "regression"] | None = setting(
        "With your own loss: `classification` or `regression`; judged from the labels if unset", None
    )
    metrics: dict[str, Reference] = setting("Names with references; each becomes `metric_NAME`", {})
    init: FilePath | None = setting("A state dict, a checkpoint or a run's folder to start from", None)
    send: Literal["all", "trainable"] = setting(
        "`all` of the state dict, or with `trainable` no frozen parameter, which is then not checkpointed either", "all"
    )


class Linear(_Model):
    kind: Literal["linear"]


class Mlp(_Model):
    kind: Literal["mlp"]
    hidden: list[Count] = setting("Widths of the hidden layers", [100])


class Convolutional(_Model):
    kind: Literal["lenet", "vgg11"]


class Torchvision(_Model):
    kind: Literal["torchvision"]
    name: str = setting("A classification model of torchvision, such as `resnet18`")
    args: dict[str, Any] = setting("Passed to its builder as keywords", {})


class UserModel(_Model, UserCode):
    kind: Literal["python"]


ModelSettings = Linear | Mlp | Convolutional | Torchvision | UserModel
