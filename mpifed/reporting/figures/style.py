"""The look of all figures: print-sized, and readable without telling red from green."""

import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mpifed.ragged import Array

BLUE = "#0072B2"
ORANGE = "#E69F00"
BLACK = "#000000"
GREY = "#999999"
COLOURS = (BLUE, "#D55E00", "#009E73", ORANGE, "#CC79A7", "#56B4E9", BLACK, GREY)  # Okabe and Ito's
_DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
MOST_LINES = len(COLOURS) * len(_DASHES)
_WIDTH_INCHES = 7.2
_CHARACTERS_ACROSS = 112
_LEGEND_LINE_INCHES = 0.18
_HANDLE_CHARACTERS = 13

MATPLOTLIB_SETTINGS: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "pdf.fonttype": 42,  # publishers refuse the default Type 3
    "savefig.dpi": 200,
    "text.usetex": False,
}


@dataclass(frozen=True)
class Exhibit:
    """A figure with its words. `name` is the stem of its files."""

    name: str
    title: str
    caption: str
    figure: Figure


@contextmanager
def house_style() -> Iterator[None]:
    """Give this look to the figures that are drawn and saved within the block."""
    with matplotlib.rc_context(MATPLOTLIB_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the table shows such a name in full
        yield


def line_style(number: int) -> dict[str, Any]:
    """Return the look of the line with that number. The dashes change when the colours are used up."""
    dash, colour = divmod(number, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": _DASHES[dash % len(_DASHES)]}


def spread_evenly(count: int, most: int) -> Array:
    """Return at most `most` of the places 0 to count - 1, with the first and the last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def as_text(name: str, width: int) -> str:
    """Wrap a user's name, and keep matplotlib from reading it as mathematics."""
    return textwrap.fill(name, width, max_lines=3, placeholder=" …").replace("$", r"\$")


def panels(titles: Sequence[str], across: int, height: float = 2.5) -> tuple[Figure, list[Axes]]:
    """Return a figure of the page's width with a panel for each title, `across` of them in a row."""
    across = min(across, len(titles))
    rows = math.ceil(len(titles) / across)
    figure = Figure(figsize=(_WIDTH_INCHES, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, across, place + 1) for place in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(as_text(title, int(0.75 * _CHARACTERS_ACROSS / across)))
    return figure, axes


def add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Put a legend below the panels. The figure grows, so that they keep their size."""
    texts = [as_text(label, _CHARACTERS_ACROSS - 25) for label in labels]
    longest = max(len(line) for text in texts for line in text.splitlines() or [""])
    fitting = _CHARACTERS_ACROSS // (longest + _HANDLE_CHARACTERS)
    columns = max(min(fitting, len(texts)), 1)
    lines = sum(text.count("\n") + 1 for text in texts)
    figure.set_figheight(figure.get_figheight() + _LEGEND_LINE_INCHES * math.ceil(lines / columns) + 0.1)
    figure.legend(handles, texts, loc="outside lower center", ncols=columns, handlelength=3)
