"""Numbering labels by classes that are known beforehand."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpifed.data.arrays import as_text, first_row
from mpifed.data.complaints import Complaints
from mpifed.data.labels.markers import markers_among, warn_of_unlabelled
from mpifed.data.samples import UNLABELLED
from mpifed.data.spelling import without_spelling
from mpifed.formats.numbers import as_number
from mpifed.ragged import Array


@dataclass(frozen=True)
class FixedClasses:
    """The classes of `data.classes`, of a vocabulary, or of the run whose model is to score the samples."""

    given: int | list[int] | list[str]
    """Their count, or their labels."""
    are_learned: bool = False
    """Whether they are a run's, so that the user cannot add one."""

    @property
    def count(self) -> int:
        return self.given if isinstance(self.given, int) else len(self.given)

    @property
    def labels(self) -> list[Any]:
        return list(range(self.given)) if isinstance(self.given, int) else self.given

    def numbers_of(self, y: Array, complaints: Complaints) -> Array:
        """Return each label's class number. Letter case and the spelling of numbers do not matter."""
        labels = self.labels
        by_text = {str(label): number for number, label in enumerate(labels)}
        by_plain_text = {without_spelling(text): number for text, number in by_text.items()}
        by_plain_text[str(UNLABELLED)] = UNLABELLED
        by_value = {float(label): number for number, label in enumerate(labels) if isinstance(label, int)}

        distinct, places = np.unique(y, return_inverse=True)
        words = as_text(distinct).tolist()
        markers = markers_among(words, known_classes=by_text)

        def number_of(word: str, place: int) -> int:
            if word in by_text:
                return by_text[word]
            if without_spelling(word) in by_plain_text:
                return by_plain_text[without_spelling(word)]
            if as_number(word) in by_value:
                return by_value[as_number(word)]
            if word in markers:
                return UNLABELLED
            raise complaints.error(first_row(places == place), self._unknown_label(word))

        numbers: Array = np.array([number_of(word, place) for place, word in enumerate(words)])[places]
        warn_of_unlabelled(numbers == UNLABELLED, y, complaints, may_be_classes=not self.are_learned)
        return numbers

    def _unknown_label(self, word: str) -> str:
        if self.are_learned:
            return f"the label {word[:40]!r} is not among the run's classes. Remove or fix the sample."
        return f"the label {word[:40]!r} is not among data.classes. Add it, or fix the sample."
