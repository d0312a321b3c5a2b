"""Dropping the rows that lack an input."""

from collections.abc import Mapping

import numpy as np

from mpifed.data.samples import Samples
from mpifed.errors import abridged
from mpifed.ragged import Array

FOR_GAPS = 'Fill it in, or set data.missing to "drop" or "mean".'


def without_gaps(samples: Samples, gaps: Mapping[str, Array]) -> Samples:
    """Return the complete samples, with a note on the others. `gaps` marks the rows that lack each input."""
    is_dropped = np.any(list(gaps.values()), axis=0)
    if not is_dropped.any():
        return samples
    inputs = abridged(name for name in gaps if gaps[name].any())
    note = f"{samples.origin}: {is_dropped.sum():,} of {len(is_dropped):,} rows are dropped for gaps in {inputs}."
    return samples.select(~is_dropped).with_notes([note])
