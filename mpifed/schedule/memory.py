"""The `memory` of a user's selector or policy, which is its part of the history."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mpifed.errors import BadInput
from mpifed.ragged import Array
from mpifed.schedule.jobs import History


def memory_in(history: History) -> dict[str, Array]:
    """Return a copy of the memory. A name with a dot is mpifed's own."""
    return {name: np.array(history[name]) for name in sorted(history) if "." not in name}


def with_numbers(memory: Mapping[str, Array]) -> dict[str, Any]:
    """Return the memory with its single numbers as they were stored. As arrays, `+=` would change them in place."""
    return {name: values if values.ndim else values.item() for name, values in memory.items()}


def with_memory(history: History, memory: Mapping[Any, Any], writer: str) -> History:
    """Return the history with a copy of that memory in place of its own. Refuse what a checkpoint cannot hold."""
    for name, values in memory.items():
        if not (isinstance(name, str) and name.isidentifier() and _are_numbers(values)):
            raise BadInput(f"{writer} keeps {name!r}. Keep arrays of numbers under plain words.")
    return {name: values for name, values in history.items() if "." in name} | memory_in(memory)


def _are_numbers(values: object) -> bool:
    try:
        return np.asarray(values).dtype.kind in "fiub"
    except ValueError:  # lists of unequal lengths
        return False
