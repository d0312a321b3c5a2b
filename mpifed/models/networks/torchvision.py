"""`model.kind = "torchvision"`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mpifed.errors import BadInput, suggestion
from mpifed.experiment.fields import setting
from mpifed.experiment.model import ModelSettings
from mpifed.models.networks.base import Architecture, NetworkSpec
from mpifed.models.networks.images import image_shape

if TYPE_CHECKING:
    from torch import Tensor, nn


_WITH_AUXILIARY_HEADS = ("googlenet", "inception_v3")


class Torchvision(Architecture):
    """Any of torchvision's classifiers, with an output for each class and torchvision's own state dict keys."""

    class Settings(ModelSettings):
        name: str = setting("A classification model of torchvision, such as `resnet18`")
        args: dict[str, Any] = setting("Passed to its builder as keywords", {})

    settings: Settings

    def build(self, spec: NetworkSpec) -> nn.Module:
        from torchvision import models

        name = self.settings.name
        classifiers = models.list_models(models)
        if name not in classifiers:
            raise BadInput(f"model.name is {name!r}, which torchvision lacks. {suggestion(name, classifiers)}")

        options: dict[str, Any] = {"num_classes": spec.outputs}
        if name in _WITH_AUXILIARY_HEADS:  # no loss would train those heads
            options |= {"aux_logits": False, "init_weights": True}
        network: nn.Module = models.get_model(name, **(options | self.settings.args))

        shape = image_shape(spec.input_shape, name, smallest_side=1)
        channels = 3 if shape[0] == 1 else shape[0]  # the networks expect colour, so grey is repeated

        def as_images(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            return inputs[0].reshape(-1, *shape).expand(-1, channels, -1, -1)

        network.register_forward_pre_hook(as_images)
        return network
