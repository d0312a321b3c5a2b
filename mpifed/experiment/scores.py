"""What the columns of /rounds mean under a run's settings."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_LARGEST_EXPONENT = 700


def cross_entropy_column(model: Mapping[str, Any], samples: str) -> str | None:
    """Name the column with the cross-entropy of a set such as `test`. Only the task `tokens` has one."""
    if model["task"] != "tokens":
        return None
    return f"{samples}_cross_entropy" if ":" in model["loss"] else f"{samples}_loss"


def perplexity(cross_entropy: Any) -> Any:
    return np.exp(np.minimum(cross_entropy, _LARGEST_EXPONENT))


def has_imagined_epsilon(config: Mapping[str, Any]) -> bool:
    """Return whether the column `epsilon` is that of a larger run than the one that took place."""
    return bool(config["privacy"]["noise_cohort"])
