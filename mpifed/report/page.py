"""The report as one HTML file that needs nothing else."""

import base64
import io
import warnings
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib

from mpifed.errors import BadInput
from mpifed.report.comparison import Comparison
from mpifed.report.curves import curve_plates
from mpifed.report.details import detail_plates
from mpifed.report.style import SETTINGS, Plate


def write_page(comparison: Comparison, faults: Sequence[str], page: Path, figures: Path | None) -> None:
    template = jinja2.Template(resources.files("mpifed.report").joinpath("page.html").read_text(), autoescape=True)
    try:
        with matplotlib.rc_context(SETTINGS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the table shows such a name in full
            plates = [
                (plate, _saved(plate, figures)) for draw in (curve_plates, detail_plates) for plate in draw(comparison)
            ]
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(template.render(comparison=comparison, plates=plates, faults=faults), "utf-8", "replace")
    except OSError as error:
        raise BadInput(
            f"Cannot write {error.filename or page}: {error.strerror}. Choose another --out or --figures."
        ) from None


def _saved(plate: Plate, folder: Path | None) -> str:
    """The PNG, in base 64."""
    plate.figure.savefig(png := io.BytesIO(), format="png")
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{plate.name}.png").write_bytes(png.getvalue())
        plate.figure.savefig(folder / f"{plate.name}.pdf")
    return base64.b64encode(png.getvalue()).decode()
