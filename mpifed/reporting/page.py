"""The report as one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path

import jinja2

from mpifed.reporting.comparison import Comparison
from mpifed.reporting.figures.curves import curve_exhibits
from mpifed.reporting.figures.details import detail_exhibits
from mpifed.reporting.figures.style import Exhibit, house_style
from mpifed.reporting.table import ResultsTable


def write_page(table: ResultsTable, faults: Sequence[str], page: Path, figure_folder: Path | None) -> None:
    """Write the page with its figures inside it, and also save them in the folder if there is one."""
    exhibits = []
    with house_style():
        for exhibit in _exhibits(table.comparison):
            png = _as_png(exhibit)
            if figure_folder:
                _save(exhibit, png, figure_folder)
            exhibits.append((exhibit, base64.b64encode(png).decode()))

    source = resources.files("mpifed.reporting").joinpath("page.html").read_text("utf-8")
    html = jinja2.Template(source, autoescape=True).render(table=table, exhibits=exhibits, faults=faults)
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(html, "utf-8", "replace")


def _exhibits(comparison: Comparison) -> Iterator[Exhibit]:
    yield from curve_exhibits(comparison)
    if comparison.at is None:  # the details are of a run's end
        yield from detail_exhibits(comparison)


def _as_png(exhibit: Exhibit) -> bytes:
    png = io.BytesIO()
    exhibit.figure.savefig(png, format="png")
    return png.getvalue()


def _save(exhibit: Exhibit, png: bytes, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{exhibit.name}.png").write_bytes(png)
    exhibit.figure.savefig(folder / f"{exhibit.name}.pdf")
