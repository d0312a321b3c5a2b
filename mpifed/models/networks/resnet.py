"""`model.kind = "resnet"`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Literal

from mpifed.experiment.fields import setting
from mpifed.models.networks.base import Architecture, NetworkSpec
from mpifed.models.networks.images import image_shape
from mpifed.models.networks.width import WidthSettings

if TYPE_CHECKING:
    from torch import nn

    from mpifed.experiment.sections import Sections

_GROUPS = 4
_STAGE_CHANNELS = {20: (16, 32, 64), 18: (64, 128, 256, 512)}
_BLOCKS_A_STAGE = {20: 3, 18: 2}


class ResNet(Architecture):
    """ResNet-20 and ResNet-18 in their forms for CIFAR-10, with 272,474 and 11,173,962 parameters.

    A 3 x 3 convolution leads into stages of basic blocks. Each stage after the first halves the image and doubles the
    channels, with a 1 x 1 convolution on its shortcut. A mean over the image and a linear layer end the network.

    He, Zhang, Ren and Sun, 2016, "Deep Residual Learning for Image Recognition".
    """

    class Settings(WidthSettings):
        depth: Literal[20, 18] = setting("20, with 16 to 64 channels, or 18, with 64 to 512", 20)
        norm: Literal["group", "batch"] = setting(f"GroupNorm with {_GROUPS} groups (`group`), or `batch`", "group")

        @property
        def stage_channels(self) -> list[int]:
            return [self.scaled(channels) for channels in _STAGE_CHANNELS[self.depth]]

        def problems(self, experiment: Sections) -> Iterator[str]:
            yield from super().problems(experiment)
            if self.norm == "group" and any(channels % _GROUPS for channels in self.stage_channels):
                step = _GROUPS / _STAGE_CHANNELS[self.depth][0]
                below = max(math.floor(self.width / step), 1) * step
                yield (
                    f"model.width is {self.width:g}, which gives stages of {self.stage_channels} channels, and "
                    f"GroupNorm's {_GROUPS} groups do not divide them. Choose a multiple of {step:g}, such as "
                    f"{below:g} or {below + step:g}, or set model.norm = batch."
                )

    settings: Settings

    def build(self, spec: NetworkSpec) -> nn.Module:
        from torch import nn

        from mpifed.models.networks.residual import ResidualNetwork

        settings = self.settings
        return ResidualNetwork(
            image_shape(spec.input_shape, "resnet", smallest_side=1),
            settings.stage_channels,
            _BLOCKS_A_STAGE[settings.depth],
            norm=partial(nn.GroupNorm, _GROUPS) if settings.norm == "group" else nn.BatchNorm2d,
            outputs=spec.outputs,
        )
