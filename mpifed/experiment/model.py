"""The settings that all kinds of `[model]` share. The kinds themselves are in `mpifed.models.networks`."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import AfterValidator

from mpifed.experiment.fields import FilePath, Reference, Section, UserCode, changed_keys, checked_reference, setting
from mpifed.experiment.registry import PARTS
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

Send = Literal["all", "trainable"]
SEND_DESCRIPTION = (
    "`all` of the state dict, or with `trainable` no frozen parameter, which is then not checkpointed either"
)


def _checked_loss(loss: str) -> str:
    if loss in ("cross_entropy", "mse"):
        return loss
    if ":" not in loss:
        raise ValueError('should be cross_entropy, mse or a reference such as "file.py:name"')
    return checked_reference(loss)


class ModelSettings(Section):
    """The keys of every kind of model, and all that other code may ask about the kind."""

    loss: Annotated[str, AfterValidator(_checked_loss)] = setting(
        "`cross_entropy`, which stands for the task's own loss, `mse` or a reference", "cross_entropy"
    )
    task: Literal["classification", "regression", "multilabel", "tokens", "segmentation"] | None = setting(
        "`classification`, `regression`, `multilabel`, `tokens` or `segmentation`; from the loss and labels if unset",
        None,
    )
    metrics: dict[str, Reference] = setting("Names with references; each becomes `metric_NAME`", {})
    init: FilePath | None = setting("A state dict, a checkpoint or a run's folder to start from", None)
    send: Send = setting(SEND_DESCRIPTION, "all")
    personal: list[str] = setting("Patterns of state dict keys, or `batch_norm`: these stay on each client", [])
    static_norm: bool = setting("BatchNorm sends no statistics; they are measured before each evaluation", False)
    kind: str

    traits = (Trait.PERSONAL_LAYERS.where("personal"), Trait.STATIC_NORM.where("static_norm"))

    takes_tokens: ClassVar[bool] = False
    """Whether the network is made for text, so that whole numbers reach it as tokens and not as floats."""
    may_keep_state: ClassVar[bool] = False
    """Whether the network may keep state in plain attributes, which must then be put back after each use."""
    is_of_transformers: ClassVar[bool] = False
    """Whether data may be laid out as the library transformers takes it."""

    @property
    def hub_name(self) -> str | None:
        """The name or folder of the Hugging Face model, if it has one. Text then takes its tokenizer."""
        return None

    @property
    def has_hub_weights(self) -> bool:
        """Whether the model starts from the weights of `hub_name`."""
        return False

    @property
    def is_user_code(self) -> bool:
        """Whether a factory of the user's builds the module."""
        return isinstance(self, UserCode)

    @property
    def has_users_loss(self) -> bool:
        return ":" in self.loss

    @property
    def chooses_a_model(self) -> bool:
        """Whether any key but `init` is off its default, which data that brings its own model must refuse."""
        default_kind = next(iter(PARTS["model"]))
        return self.kind != default_kind or any(key != "init" for key in changed_keys(self))

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.loss == "mse" and self.task not in (None, "regression"):
            yield f"model.loss = mse is for regression, and model.task is {self.task}. Remove one of them."
        for name in self.metrics:
            if not re.fullmatch(r"[\w@.+-]+", name):
                yield f"model.metrics has the name {name!r}. Use letters, digits and underscores."
