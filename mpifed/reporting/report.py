"""From folders of runs to a report's files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mpifed.errors import BadInput, abridged
from mpifed.reporting.comparison import Comparison
from mpifed.reporting.page import write_page
from mpifed.reporting.runs import load_series
from mpifed.reporting.table import Table
from mpifed.reporting.table_files import FORMATS
from mpifed.storage.folder import refuse_to_replace
from mpifed.storage.reading import warn_of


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
    refuse_to_replace(request.page, "--out")
    if request.table and request.table.suffix.lower() not in FORMATS:
        raise BadInput(f"--table is {request.table}, and its ending gives the format. Use one of {abridged(FORMATS)}.")
    series, faults = load_series(request.folders)
    warn_of(faults)
    return Table(Comparison(series, request.target, request.tuned)), faults


def write_files(table: Table, faults: Sequence[str], request: Request) -> None:
    try:
        if file := request.table:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(FORMATS[file.suffix.lower()](Table(table.comparison, for_a_paper=True)), "utf-8", "replace")
        write_page(table, faults, request.page, request.figures)
    except OSError as error:
        raise BadInput(
            f"Cannot write {error.filename or request.page}: {error.strerror}. "
            f"Choose another --out{', --table' * bool(request.table)} or --figures."
        ) from None
