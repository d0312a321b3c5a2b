"""The look of all figures: print-sized, and readable without telling red from green."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000", "#999999")  # Okabe and Ito's
_DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
MOST_LINES = len(COLOURS) * len(_DASHES)
_WIDTH_INCHES, _CHARACTERS_ACROSS = 7.2, 112

SETTINGS: dict[Any, Any] = {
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
    name: str
    title: str
    caption: str
    figure: Figure


def line_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": _DASHES[number // len(COLOURS) % len(_DASHES)]}


def as_text(name: str, width: int) -> str:
    """Wrapped, and safe from being read as mathematics."""
    return textwrap.fill(name, width, max_lines=3, placeholder=" …").replace("$", r"\$")


def panels(titles: Sequence[str], across: int, height: float = 2.5) -> tuple[Figure, list[Axes]]:
    across = min(across, len(titles))
    rows = math.ceil(len(titles) / across)
    figure = Figure(figsize=(_WIDTH_INCHES, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, across, place + 1) for place in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(as_text(title, int(0.75 * _CHARACTERS_ACROSS / across)))
    return figure, axes


def add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Below the panels, which keep their size however long it is."""
    texts = [as_text(label, _CHARACTERS_ACROSS - 25) for label in labels]
    longest = max(len(line) for text in texts for line in text.splitlines() or [""])
    columns = max(min(_CHARACTERS_ACROSS // (longest + 13), len(texts)), 1)
    lines = sum(text.count("\n") + 1 for text in texts)
    figure.set_figheight(figure.get_figheight() + 0.18 * math.ceil(lines / columns) + 0.1)
    figure.legend(handles, texts, loc="outside lower center", ncols=columns, handlelength=3)
