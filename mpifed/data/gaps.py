"""`data.missing` for inputs that come as arrays, in which a gap is NaN."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mpifed.data.samples import Samples, Source
from mpifed.data.tables.encoding import without_gaps


def with_gaps_handled(source: Source, missing: str) -> Source:
    """A gap that is left in the samples is refused when they are converted."""
    if missing == "refuse":
        return source
    handle = _dropping if missing == "drop" else _leaving_to_the_means

    def read() -> Iterator[Samples]:
        for samples in source.read():
            holds_numbers = samples.x.dtype.kind in "biuf" and samples.x.ndim and samples.x.size
            yield handle(samples) if holds_numbers and samples.x.shape[:1] == samples.y.shape[:1] else samples

    return replace(source, read=read)


def _dropping(samples: Samples) -> Samples:
    has_gap = np.isnan(samples.x).reshape(len(samples.x), -1).any(axis=1)
    return without_gaps(samples, {"x": np.asarray(has_gap)})


def _leaving_to_the_means(samples: Samples) -> Samples:
    """`columns.fitted` fills the gaps in, once it is known which samples train."""
    if samples.x.ndim > 2:
        raise samples.error(0, f'data.missing = "mean" is for vectors, and x has shape {samples.x.shape}. Use "drop".')
    width = samples.x[0].size
    encoding = {"columns": [f"x[{place}]" for place in range(width)], "one_hot": [False] * width}
    return replace(samples, x=samples.x.astype(np.float64), may_have_gaps=True, encoding=encoding)
