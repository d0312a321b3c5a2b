"""`model.kind = "python"`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpifed.errors import BadInput
from mpifed.experiment.fields import UserCode
from mpifed.experiment.model import ModelSettings
from mpifed.models.networks.base import Architecture, NetworkSpec
from mpifed.user_code.references import resolve

if TYPE_CHECKING:
    from torch import nn


class UserModel(Architecture):
    """The module that a factory of the user's returns, when it is called as `factory(input_shape, outputs, **args)`."""

    class Settings(ModelSettings, UserCode):
        may_keep_state = True

    settings: Settings

    def build(self, spec: NetworkSpec) -> nn.Module:
        from torch import nn

        factory = resolve(self.settings.factory)
        module = factory(spec.input_shape, spec.outputs, **self.settings.args)
        if not isinstance(module, nn.Module):
            raise BadInput(f"The model factory returned a {type(module).__name__}. Return a torch.nn.Module.")
        return module
