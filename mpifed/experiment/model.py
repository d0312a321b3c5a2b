"""The `[model]` section."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from mpifed.experiment.fields import (
    Count,
    FilePath,
    Positive,
    Reference,
    Section,
    UserCode,
    changed_keys,
    checked_reference,
    setting,
)
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

_SEND = "`all` of the state dict, or with `trainable` no frozen parameter, which is then not checkpointed either"


def _checked_loss(loss: str) -> str:
    if loss in ("cross_entropy", "mse"):
        return loss
    if ":" not in loss:
        raise ValueError('should be cross_entropy, mse or a reference such as "file.py:name"')
    return checked_reference(loss)


class _Model(Section):
    loss: Annotated[str, AfterValidator(_checked_loss)] = setting(
        "`cross_entropy`, which stands for the task's own loss, `mse` or a reference", "cross_entropy"
    )
    task: Literal["classification", "regression", "multilabel", "tokens", "segmentation"] | None = setting(
        "`classification`, `regression`, `multilabel`, `tokens` or `segmentation`; from the loss and labels if unset",
        None,
    )
    metrics: dict[str, Reference] = setting("Names with references; each becomes `metric_NAME`", {})
    init: FilePath | None = setting("A state dict, a checkpoint or a run's folder to start from", None)
    send: Literal["all", "trainable"] = setting(_SEND, "all")
    personal: list[str] = setting("Patterns of state dict keys, or `batch_norm`: these stay on each client", [])
    traits = (Trait.PERSONAL_LAYERS.where("personal"), Trait.NO_GLOBAL_MODEL.where("personal"))

    takes_tokens: ClassVar[bool] = False

    @property
    def hub_name(self) -> str | None:
        return None

    @property
    def is_user_code(self) -> bool:
        return isinstance(self, UserCode)

    @property
    def chooses_a_model(self) -> bool:
        return vars(self)["kind"] != "linear" or bool(set(changed_keys(self)) - {"init"})

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.loss == "mse" and self.task not in (None, "regression"):
            yield f"model.loss = mse is for regression, and model.task is {self.task}. Remove one of them."
        for name in self.metrics:
            if not re.fullmatch(r"[\w@.+-]+", name):
                yield f"model.metrics has the name {name!r}. Use letters, digits and underscores."


class Linear(_Model):
    kind: Literal["linear"]


class Mlp(_Model):
    kind: Literal["mlp"]
    hidden: list[Count] = setting("Widths of the hidden layers", [100])


class Convolutional(_Model):
    kind: Literal["lenet", "cnn", "vgg11"]


class Torchvision(_Model):
    kind: Literal["torchvision"]
    name: str = setting("A classification model of torchvision, such as `resnet18`")
    args: dict[str, Any] = setting("Passed to its builder as keywords", {})


class Lstm(_Model):
    kind: Literal["lstm"]
    takes_tokens = True
    embedding: Count = setting("Width of a token's embedding", 8)
    hidden: Annotated[list[Count], Field(min_length=1)] = setting("Widths of the recurrent layers", [256, 256])


class Lora(Section):
    rank: Count = setting("Rank of each adapter", 8)
    alpha: Positive | None = setting("The adapter counts alpha / rank times; twice the rank if unset", None)
    targets: list[str] | None = setting("Names of the layers to adapt; peft's choice if unset", None)
    freeze_a: bool = setting("Keep A at its first draw, so that averaging B is exact (FFA-LoRA)", False)


class HuggingFace(_Model):
    kind: Literal["huggingface"]
    send: Literal["all", "trainable"] = setting(_SEND, "trainable")
    name: str = setting("A model's name on the hub, or its folder")
    lora: Lora | None = setting("Train only low-rank adapters, the head and any new layer", None)
    takes_tokens = True

    @property
    def hub_name(self) -> str:
        return self.name


class UserModel(_Model, UserCode):
    kind: Literal["python"]


ModelSettings = Linear | Mlp | Convolutional | Torchvision | Lstm | HuggingFace | UserModel
