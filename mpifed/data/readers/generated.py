"""What the kinds of data that need no file share."""

from typing import ClassVar

from mpifed.errors import BadInput
from mpifed.experiment.data import DataSettings

_MAX_VALUES = 10**10


class GeneratedSettings(DataSettings):
    """Settings that define the samples themselves."""

    is_generated: ClassVar[bool] = True


def check_size(values: float, keys: str) -> None:
    """Refuse to generate more values than any machine could hold. `keys` are the settings to lower."""
    if values > _MAX_VALUES:
        raise BadInput(f"The data would hold {values:.3g} values, and the limit is {_MAX_VALUES:.0e}. Lower {keys}.")
