"""The report as one HTML file that needs nothing else."""

import base64
import io
import warnings
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib

from mpifed.reporting.curves import curve_exhibits
from mpifed.reporting.details import detail_exhibits
from mpifed.reporting.style import SETTINGS, Exhibit
from mpifed.reporting.table import Table


def write_page(table: Table, faults: Sequence[str], page: Path, figures: Path | None) -> None:
    template = jinja2.Template(
        resources.files("mpifed.reporting").joinpath("page.html").read_text("utf-8"), autoescape=True
    )
    with matplotlib.rc_context(SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the table shows such a name in full
        exhibits = [
            (exhibit, _saved(exhibit, figures))
            for draw in (curve_exhibits, detail_exhibits)
            for exhibit in draw(table.comparison)
        ]
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(template.render(table=table, exhibits=exhibits, faults=faults), "utf-8", "replace")


def _saved(exhibit: Exhibit, folder: Path | None) -> str:
    """The PNG, in base 64."""
    exhibit.figure.savefig(png := io.BytesIO(), format="png")
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{exhibit.name}.png").write_bytes(png.getvalue())
        exhibit.figure.savefig(folder / f"{exhibit.name}.pdf")
    return base64.b64encode(png.getvalue()).decode()
