"""The comparison table: one line for each series and model, over its seeds."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpifed.errors import BadInput, in_bytes
from mpifed.reporting.runs import Run, Series


@dataclass(frozen=True)
class Measure:
    name: str
    model: str
    column: str
    validation: str | None = None

    @property
    def sign(self) -> int:
        """Makes larger values the better ones."""
        return 1 if self.name == "accuracy" else -1

    def shown(self, value: float, unit: str = "%") -> str:
        return f"{100 * value:.2f}{unit}" if self.name == "accuracy" else f"{value:.4g}"


# A report uses the first kind that any of its runs has.
MEASURES = (
    Measure("accuracy", "global", "test_accuracy", "validation_accuracy"),
    Measure("accuracy", "personal", "personal_accuracy", "personal_validation_accuracy"),
    Measure("loss", "global", "test_loss", "validation_loss"),
    Measure("loss", "personal", "personal_loss", "personal_validation_loss"),
    Measure("distance", "global", "distance"),
    Measure("training loss", "global", "train_loss"),
)


@dataclass(frozen=True)
class Line:
    series: Series
    measure: Measure
    runs: Sequence[Run]
    """Those that count: all that measured it and did not diverge."""

    @property
    def label(self) -> str:
        return self.series.name + " (personal)" * (self.measure.model == "personal")

    @property
    def validated(self) -> bool:
        column = self.measure.validation
        return column is not None and all(run.has(column) for run in self.runs)

    def last_evaluated(self, run: Run) -> int:
        return int(np.flatnonzero(~np.isnan(run.rounds[self.measure.column]))[-1])

    def finals(self) -> list[float]:
        return [float(run.rounds[self.measure.column][self.last_evaluated(run)]) for run in self.runs]

    def perplexities(self) -> list[float]:
        column = "personal_perplexity" if self.measure.model == "personal" else "test_perplexity"
        return [float(run.rounds[column][self.last_evaluated(run)]) for run in self.runs if run.has(column)]

    def at_best_round(self, column: str) -> list[float]:
        judge = self.measure.validation if self.validated and self.measure.validation else self.measure.column
        return [float(run.rounds[column][np.nanargmax(self.measure.sign * run.rounds[judge])]) for run in self.runs]

    def merit(self, on_validation: bool) -> float:
        if len(self.runs) < len(self.series.runs):
            return -math.inf
        column = self.measure.validation if on_validation and self.measure.validation else self.measure.column
        return self.measure.sign * float(np.mean(self.at_best_round(column)))

    def to_target(self, target: float) -> list[tuple[float, float, float]]:
        """Rounds, simulated time and bytes, for each run that gets there."""
        reached = []
        for run in self.runs:
            for row in np.flatnonzero(self.measure.sign * (run.rounds[self.measure.column] - target) >= 0)[:1]:
                reached.append((float(row), run.rounds["sim_time"][row], run.traffic[row]))
        return reached


class Comparison:
    def __init__(self, series: Sequence[Series], target: float | None = None) -> None:
        runs = [run for one in series for run in one.runs]
        self.kind = next((one for one in MEASURES if any(run.has(one.column) for run in runs)), MEASURES[-1]).name
        if target is not None and not (0 <= target <= 1 if self.kind == "accuracy" else math.isfinite(target)):
            raise BadInput(f"--target is {target:g}, which is no {self.kind}. Write an accuracy of 80% as 0.8.")
        self.target, self.lines = target, [line for one in series for line in _lines(one, self.kind)]
        self._has_perplexity = any(run.has("test_perplexity") or run.has("personal_perplexity") for run in runs)
        self._validated = all(line.validated for line in self.lines if line.runs)
        self.ranked = sorted(self.lines, key=lambda line: -line.merit(self._validated))

    def best_of_each_family(self) -> list[Line]:
        best: dict[tuple[str, str], Line] = {}
        for line in self.ranked:
            if line.merit(self._validated) > -math.inf:
                best.setdefault((line.series.family, line.measure.model), line)
        return list(best.values())

    def header(self) -> list[str]:
        costs = ["rounds to target", "time to target", "bytes to target"] if self.target is not None else []
        return [
            "series",
            "seeds",
            f"final {self.kind}",
            f"best {self.kind}",
            *["final perplexity"] * self._has_perplexity,
            "weight_gap",
            *costs,
        ]

    def cells(self) -> list[list[str]]:
        rivals = Counter((line.series.family, line.measure.model) for line in self.lines)
        starred = [line for line in self.best_of_each_family() if rivals[line.series.family, line.measure.model] > 1]
        return [self._cells(line, any(line is best for best in starred)) for line in self.lines]

    def notes(self) -> list[str]:
        counted = [line for line in self.lines if line.runs]
        notes = ["Values are the mean ± standard deviation over seeds. Diverged runs are left out of them."]
        unfinished = [
            line.last_evaluated(run) for line in counted for run in line.runs if run.header.status != "finished"
        ]
        if unfinished:
            notes.append(
                f"An unfinished run's final value is its latest evaluation, as early as round {min(unfinished)}."
            )
        if on_test := [line for line in counted if not line.validated]:
            who = "" if len(on_test) == len(counted) else " of the series marked †"
            source = (
                "the test set, which flatters it" if self.kind in ("accuracy", "loss") else f"the {self.kind} itself"
            )
            notes.append(f"The best round{who} was chosen on {source}.")
        if len(on_test) < len(counted):
            notes.append(f"The best round{' of the others' * bool(on_test)} was chosen on validation samples.")
        if len(self.lines) > 1 and (best := self.best_of_each_family()):
            source = (
                "validation samples"
                if self._validated
                else "the test set"
                if self.kind in ("accuracy", "loss")
                else f"the {self.kind}"
            )
            notes.append(f"Best settings, chosen on {source}: {best[0].label}.")
            if any(row[0].endswith("*") for row in self.cells()):
                notes.append("* marks the best settings of each case or algorithm, chosen likewise.")
        if self.target is not None:
            notes.append(
                f"The target is {self.lines[0].measure.shown(self.target)}. Time is simulated, and bytes go both ways."
            )
        return notes

    def _cells(self, line: Line, starred: bool) -> list[str]:
        statuses = Counter(run.header.status for run in line.series.runs if run.header.status != "finished")
        seeds = str(len(line.runs)) + "".join(f" ({count} {status})" for status, count in statuses.items())
        mixed = bool(line.runs) and not line.validated and any(other.validated and other.runs for other in self.lines)
        gaps = [run.weight_gap for run in line.runs if math.isfinite(run.weight_gap)]
        cells = [
            line.label + " †" * mixed + " *" * starred,
            seeds,
            _spread(line.finals(), line.measure),
            _spread(line.at_best_round(line.measure.column), line.measure),
            *[_spread(line.perplexities(), MEASURES[2])] * self._has_perplexity,
            f"{np.mean(gaps):.3f}" if gaps else "-",
        ]
        if self.target is None:
            return cells
        if not (reached := line.to_target(self.target)):
            return [*cells, "never", "-", "-"]
        rounds, seconds, traffic = np.mean(reached, axis=0)
        share = "" if len(reached) == len(line.runs) else f" ({len(reached)} of {len(line.runs)})"
        return [*cells, f"{rounds:.6g}{share}", f"{seconds:,.6g} s", in_bytes(traffic)]


def _lines(series: Series, kind: str) -> list[Line]:
    measures = [measure for measure in MEASURES if measure.name == kind]
    present = [measure for measure in measures if any(run.has(measure.column) for run in series.runs)]
    if series.runs[0].header.config["algorithm"]["kind"] == "local":
        present = present[-1:]  # its global model is never trained
    return [
        Line(
            series, measure, [run for run in series.runs if run.header.status != "diverged" and run.has(measure.column)]
        )
        for measure in present or measures[:1]
    ]


def _spread(values: Sequence[float], measure: Measure) -> str:
    if not values:
        return "-"
    mean = measure.shown(float(np.mean(values)))
    return f"{mean} ± {measure.shown(float(np.std(values, ddof=1)), unit='')}" if len(values) > 1 else mean
