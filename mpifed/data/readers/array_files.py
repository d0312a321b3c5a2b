"""What the readers of files of arrays share: `data.missing`, for inputs in which a gap is NaN."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from mpifed.data.arrays import holds_numbers
from mpifed.data.readers.base import Reader
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Samples, Source
from mpifed.data.tables.gaps import without_gaps
from mpifed.experiment.data import DataFileSettings
from mpifed.formats.text import existing


class ArrayFileReader(Reader):
    """A format that holds whole arrays. A gap that is left in them is refused when they are converted."""

    class Settings(DataFileSettings):
        pass

    settings: Settings

    @abstractmethod
    def source_at(self, path: Path, recipe: Recipe) -> Source:
        """Return the samples of a file or a folder that exists, with their gaps."""

    def source(self, recipe: Recipe) -> Source:
        stored = self.source_at(existing(self.settings.path), recipe)

        def read() -> Iterator[Samples]:
            return map(self._with_gaps_handled, stored.read())

        return replace(stored, read=read)

    def _with_gaps_handled(self, samples: Samples) -> Samples:
        x = samples.x
        are_rows_of_numbers = holds_numbers(x) and x.ndim and x.size and x.shape[:1] == samples.y.shape[:1]
        if self.settings.missing == "refuse" or not are_rows_of_numbers:
            return samples
        if self.settings.missing == "drop":
            has_gap = np.isnan(x).reshape(len(x), -1).any(axis=1)
            return without_gaps(samples, {"x": np.asarray(has_gap)})
        return _as_a_table(samples)


def _as_a_table(samples: Samples) -> Samples:
    """Give the samples a table's encoding, so that `fit_columns` fills their gaps once it is known which train."""
    if samples.x.ndim > 2:
        raise samples.error(0, f'data.missing = "mean" is for vectors, and x has shape {samples.x.shape}. Use "drop".')
    width = samples.x[0].size
    encoding = {"columns": [f"x[{place}]" for place in range(width)], "one_hot": [False] * width}
    return replace(samples, x=samples.x.astype(np.float64), may_have_gaps=True, encoding=encoding)
