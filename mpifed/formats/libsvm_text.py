"""LIBSVM's text, which scikit-learn parses: on each line a label, and then `index:value` for what is not zero."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpifed.errors import BadInput
from mpifed.formats.text import streamed_text
from mpifed.ragged import Array

_CHARACTERS_AT_ONCE = 2**22


class LibsvmLines(NamedTuple):
    """Some samples of a file."""

    lines: Array
    labels: Array
    matrix: Any
    """A sparse matrix of SciPy's, whose columns are the indices as they are written."""
    has_queries: bool
    """Whether any line has a `qid`."""


def read_libsvm(path: Path) -> Iterator[LibsvmLines]:
    """Yield a file's samples some at a time, so that its text is never held whole."""
    first_line = 1
    with streamed_text(path) as stream:
        while lines := stream.readlines(_CHARACTERS_AT_ONCE):
            numbers = [number for number, line in enumerate(lines, first_line) if line.lstrip()[:1] not in ("", "#")]
            if numbers:
                text = "".join(lines)
                try:
                    matrix, labels = _parsed(text)
                except (ValueError, OverflowError):
                    raise _first_mistake(lines, first_line, path) from None
                yield LibsvmLines(np.array(numbers), labels, matrix, "qid:" in text)
            first_line += len(lines)


def _parsed(text: str) -> tuple[Any, Array]:
    try:
        from sklearn.datasets import load_svmlight_file
    except ImportError:
        raise BadInput("LIBSVM text needs scikit-learn. Install it with `pip install scikit-learn`.") from None
    plain = text.replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")
    matrix, labels = load_svmlight_file(io.BytesIO(plain.encode()), zero_based=True)
    return matrix, labels


def _first_mistake(lines: Sequence[str], first_line: int, path: Path) -> BadInput:
    """Find the line that the parser refuses, by halving, since the parser does not say."""
    while len(lines) > 1:
        half = len(lines) // 2
        try:
            _parsed("".join(lines[:half]))
        except (ValueError, OverflowError):
            lines = lines[:half]
        else:
            lines = lines[half:]
            first_line += half
    return BadInput(
        f"{path}, line {first_line}: {lines[0].strip()[:60]!r} is no line of LIBSVM's. "
        "Write one number as the label, and then index:value pairs whose indices rise."
    )
