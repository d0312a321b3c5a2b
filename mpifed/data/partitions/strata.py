"""What the skewed partitions deal by: the class, a column of the table, or the quantiles of a continuous target."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from mpifed.data.corpus import Corpus
from mpifed.data.partitions.dealing import Dealer
from mpifed.errors import BadInput
from mpifed.experiment.fields import setting
from mpifed.ragged import Array

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

log = logging.getLogger(__name__)

_QUANTILES = "quantiles"
_USUAL_BINS = 10
_FEWEST_SAMPLES_A_VALUE = 2


class SkewedDealer(Dealer):
    """A dealer that gives the clients unlike mixes of classes, or of what `partition.by` puts in their place."""

    class Settings(Dealer.Settings):
        by: Annotated[str, Field(min_length=1)] | None = setting(
            "A column, or `quantiles` of a continuous target, to deal by in place of the class", None
        )
        bins: Annotated[int, Field(ge=2, le=10**6)] | None = setting(
            "Cut the numbers of `by` into this many quantiles; 10 for a target and for a column of fractions", None
        )

        @property
        def group_column(self) -> str | None:
            return None if self.by == _QUANTILES else self.by

        def problems(self, experiment: "Sections") -> Iterator[str]:
            yield from super().problems(experiment)
            if self.bins and not self.by:
                yield 'partition.bins cuts the numbers of partition.by. Set that to a column or to "quantiles".'

    settings: Settings

    def classes_of(self, corpus: Corpus, rows: Array) -> tuple[Array, int]:
        if self.settings.group_column:
            return _numbered(self._groups(corpus, rows))
        if self.settings.by:
            return _numbered(self._quantiles(_targets(corpus, rows)))
        labels, classes = super().classes_of(corpus, rows)
        if not classes:
            raise BadInput(
                f"partition.kind = {self.settings.kind} deals by class, and a sample has none here. Set partition.by "
                'to a column or, for a continuous target, to "quantiles". Or use iid or quantity.'
            )
        return labels, classes

    def _groups(self, corpus: Corpus, rows: Array) -> Array:
        name = self.settings.by
        if corpus.group is None:
            raise BadInput(
                f"partition.by names the column {name}, and this data is no table. "
                'Remove it or, for a continuous target, set it to "quantiles".'
            )
        values = np.asarray(corpus.group[rows])
        are_words = values.dtype.kind != "f"
        if are_words and self.settings.bins:
            raise BadInput(f"partition.bins cuts numbers, and the column {name} holds words. Remove it.")
        distinct = np.unique(values)
        are_measures = len(distinct) > _USUAL_BINS and (distinct % 1 > 0).any()
        if self.settings.bins or are_measures:
            return self._quantiles(values)
        if len(distinct) * _FEWEST_SAMPLES_A_VALUE > len(values):
            cure = "Name a column whose values repeat" if are_words else "Set partition.bins to deal by its quantiles"
            raise BadInput(
                f"The column {name} has {len(distinct):,} values among {len(values):,} samples, so dealing by it "
                f"would skew nothing. {cure}."
            )
        return values

    def _quantiles(self, values: Array) -> Array:
        """Return the quantile of each value. Equal values share one, and so do the gaps."""
        bins = self.settings.bins or _USUAL_BINS
        is_gap = np.isnan(values)
        known = np.sort(values[~is_gap])
        # The rank of a run of equal values is its middle, so that a common value does not swallow its neighbours.
        ranks = (known.searchsorted(values) + known.searchsorted(values, "right")) // 2
        subject = self.settings.group_column or "the target"
        log.info(f"The samples are dealt by {bins} quantiles of {subject}. partition.bins sets their number.")
        return np.where(is_gap, bins, ranks * bins // max(len(known), 1))


def _targets(corpus: Corpus, rows: Array) -> Array:
    if corpus.task != "regression":
        raise BadInput(
            f'partition.by = "quantiles" is for a continuous target, and the task is {corpus.task}. '
            'Remove it, name a column, or set model.task = "regression".'
        )
    if corpus.outputs > 1:
        raise BadInput(f'partition.by = "quantiles" needs one target, and there are {corpus.outputs}. Name a column.')
    return np.asarray(corpus.y[rows, 0])


def _numbered(values: Array) -> tuple[Array, int]:
    """Return each value's place among the distinct ones, and their count."""
    distinct, places = np.unique(values, return_inverse=True)
    if len(distinct) < 2:
        raise BadInput("All training samples have one value of partition.by, so it would skew nothing. Name another.")
    return places, len(distinct)
