"""From folders of runs to a report's files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mpifed.errors import BadInput, abridged
from mpifed.experiment.sections import classes_of
from mpifed.front_end import option
from mpifed.reporting.comparison import Comparison
from mpifed.reporting.page import write_page
from mpifed.reporting.runs import Series, load_series
from mpifed.reporting.table import Table
from mpifed.reporting.table_files import FORMATS
from mpifed.storage.protection import inputs_of, refuse_to_replace
from mpifed.storage.reading import warn_of_left_out


@dataclass(frozen=True)
class Request:
    folders: Sequence[Path]
    out: Path | None
    target: float | None
    figures: Path | None
    table: Path | None
    tuned: bool

    @property
    def page(self) -> Path:
        first, *others = self.folders
        return self.out or (first if first.is_dir() and not others else Path()) / "report.html"


def compared(request: Request) -> tuple[Table, list[str]]:
    """And what was wrong with the runs that are left out."""
    if request.table and request.table.suffix.lower() not in FORMATS:
        raise BadInput(
            f"{option('--table')} is {request.table}, and its ending gives the format. Use one of {abridged(FORMATS)}."
        )
    series, faults = load_series(request.folders)
    _refuse_to_replace_inputs(request, series)
    warn_of_left_out(faults)
    return Table(Comparison(series, request.target, request.tuned)), faults


def _refuse_to_replace_inputs(request: Request, series: Sequence[Series]) -> None:
    inputs = list({found for one in series for run in one.runs for found in inputs_of(run.header.config)})
    refuse_to_replace(request.page, option("--out"), inputs)
    if request.table:
        refuse_to_replace(request.table, option("--table"), inputs)
    if request.figures:
        configs = [one.runs[0].header.config["data"] for one in series]
        picture_kinds = [kind for kind, settings in classes_of("data").items() if settings.is_picture_folder]
        pictures = [Path(data["path"]).resolve() for data in configs if data["kind"] in picture_kinds]
        if any(map(request.figures.resolve().is_relative_to, pictures)):
            raise BadInput(
                f"{option('--figures')} is {request.figures}, where a run reads its pictures. Name another folder."
            )


def write_files(table: Table, faults: Sequence[str], request: Request) -> None:
    try:
        if file := request.table:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(FORMATS[file.suffix.lower()](table), "utf-8", "replace")
        write_page(table, faults, request.page, request.figures)
    except OSError as error:
        raise BadInput(
            f"Cannot write {error.filename or request.page}: {error.strerror}. "
            f"Choose another {option('--out')}, {option('--table')} or {option('--figures')}."
        ) from None
