"""From folders of runs to a report's files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mpifed.errors import BadInput, writing_files
from mpifed.experiment.sections import classes_of
from mpifed.front_end import option
from mpifed.reporting.comparison import Comparison
from mpifed.reporting.page import write_page
from mpifed.reporting.series import Series, load_series
from mpifed.reporting.table import ResultsTable
from mpifed.reporting.table_files import check_table_file, save_table
from mpifed.storage.protection import inputs_of, refuse_to_replace
from mpifed.storage.reading import warn_of_left_out


@dataclass(frozen=True)
class ReportRequest:
    """The arguments of `mpifed report` and of `mpifed.report`."""

    folders: Sequence[Path]
    out: Path | None = None
    target: float | str | None = None
    figures: Path | None = None
    table: Path | None = None
    tuned: bool = False
    at: float | None = None
    columns: Sequence[str] | None = None
    """Each entry may hold several names, between commas."""

    @property
    def page(self) -> Path:
        """The HTML file. By default it is in the one folder given, or here if there are several."""
        if self.out:
            return self.out
        is_one_folder = len(self.folders) == 1 and self.folders[0].is_dir()
        return (self.folders[0] if is_one_folder else Path()) / "report.html"

    @property
    def column_names(self) -> list[str] | None:
        if self.columns is None:
            return None
        return [name.strip() for entry in self.columns for name in entry.split(",")]


def compare_runs(request: ReportRequest) -> tuple[ResultsTable, list[str]]:
    """Return the table, and a message for each place that is left out of it. Nothing is written yet."""
    if request.table:
        check_table_file(request.table)
    if request.at is not None and not 0 <= request.at < math.inf:
        raise BadInput(f"{option('--at')} is {request.at:g}. Give a simulated time in seconds, such as 900.")
    series, faults = load_series(request.folders, request.at)
    _refuse_to_replace_inputs(request, series)
    if request.figures:
        _refuse_figures_among_pictures(request.figures, series)
    warn_of_left_out(faults)
    comparison = Comparison(series, request.target, request.tuned, request.at)
    return ResultsTable(comparison, request.column_names), faults


def write_files(table: ResultsTable, faults: Sequence[str], request: ReportRequest) -> None:
    """Write the page, and the table and the figures where the request asks for them."""
    cure = f"Choose another {option('--out')}, {option('--table')} or {option('--figures')}."
    with writing_files(request.page, cure):
        if request.table:
            save_table(table, request.table)
        write_page(table, faults, request.page, request.figures)


def _refuse_to_replace_inputs(request: ReportRequest, series: Sequence[Series]) -> None:
    configs = [run.header.config for one in series for run in one.runs]
    inputs = list({file for config in configs for file in inputs_of(config)})
    refuse_to_replace(request.page, option("--out"), inputs)
    if request.table:
        refuse_to_replace(request.table, option("--table"), inputs)


def _refuse_figures_among_pictures(figures: Path, series: Sequence[Series]) -> None:
    """A figure that is saved in a folder of training pictures would become one of them."""
    picture_kinds = [kind for kind, settings in classes_of("data").items() if settings.is_picture_folder]
    for one in series:
        data = one.runs[0].header.config["data"]
        if data["kind"] in picture_kinds and figures.resolve().is_relative_to(Path(data["path"]).resolve()):
            raise BadInput(f"{option('--figures')} is {figures}, where a run reads its pictures. Name another folder.")
