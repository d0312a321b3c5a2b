"""Round after round, until the run is finished or the launch has to stop."""

import logging
import time
from collections.abc import Sequence
from functools import partial

from mpifed.algorithms.weighting import oversteps, step_scale_warning
from mpifed.errors import BadInput, Diverged, Interrupted
from mpifed.evaluation.finish_criteria import FinishCriteria
from mpifed.evaluation.regular_rounds import RoundSpan
from mpifed.evaluation.scorer import Scores
from mpifed.launch.options import LaunchOptions, Outcome, RowListener
from mpifed.recording.checkpointer import Checkpointer
from mpifed.recording.recorder import Recorder
from mpifed.rounds.accumulator import FinishedRound
from mpifed.rounds.setup import Setup
from mpifed.simulation import Simulation

log = logging.getLogger(__name__)


class RoundLoop:
    """Advances a simulation and records each round. However that ends, the last finished round is saved."""

    def __init__(
        self,
        simulation: Simulation,
        recorder: Recorder,
        checkpointer: Checkpointer,
        criteria: FinishCriteria,
        listeners: Sequence[RowListener],
        options: LaunchOptions,
    ) -> None:
        self._simulation = simulation
        self._recorder = recorder
        self._checkpointer = checkpointer
        self._criteria = criteria
        self._listeners = [_RowWarnings(simulation.setup).check, *listeners]
        self._stop_requests = options.stop_requests
        self._stop_after = options.stop_after
        self._started_after_round = self._last_round
        self._listener_error: Exception | None = None

    @property
    def _last_round(self) -> int:
        return self._simulation.state.clock.round

    @property
    def _rounds_run(self) -> int:
        return self._last_round - self._started_after_round

    def run(self) -> Outcome:
        """Run rounds until the launch ends, and return how it did. All ranks call it together."""
        try:
            reason = self._run_until_finished()
            status = "finished"
        except Interrupted as stop:
            reason = str(stop)
            status = "stopped"
        except Diverged as divergence:
            reason = str(divergence)
            status = "diverged"
        except BadInput as refusal:
            self._save_and_close("stopped", str(refusal))
            raise
        self._save_and_close(status, reason)

        for best in self._checkpointer.best_models:
            if best.round >= 0:
                log.info(f"The best round for the {best.subject} is {best.round}.")
        with self._simulation.world.together():
            if self._listener_error:
                raise self._listener_error
        return Outcome(status, reason, self._last_round, self._rounds_run)

    def _run_until_finished(self) -> str:
        """Return why the run is finished."""
        self._simulation.stopwatch.met_at = time.perf_counter()
        while True:
            reason = self._criteria.reason(self._simulation.state.clock)
            if reason is not None:
                return reason
            if self._rounds_run == self._stop_after:
                raise Interrupted("--stop-after")
            self._run_round()

    def _run_round(self) -> None:
        simulation = self._simulation
        checkpointer = self._checkpointer
        self._stop_requests.saving_seconds = checkpointer.saving_seconds
        simulation.stopwatch.restart()

        began = simulation.state.clock.time
        finished, scores = simulation.advance(partial(self._criteria.evaluates, began), checkpointer.votes)

        span = RoundSpan(self._last_round, began, simulation.state.clock.time)
        self._criteria.note(span, scores.row)
        for best in checkpointer.best_models:
            best.note(simulation.state, span, scores.row)
        if simulation.world.rank == 0:
            self._record(finished, scores)
        with self._stop_requests.taking_its_time():
            checkpointer.write_as_voted(before_writing=self._record_timing)
        self._record_timing()

    def _record(self, finished: FinishedRound, scores: Scores) -> None:
        """Add the round to the trace, and show its row to the listeners. An error waits until all ranks have saved."""
        try:
            row = self._recorder.add_round(finished, scores)
            for listener in self._listeners:
                listener(row)
        except Exception as error:
            self._listener_error = error
            self._stop_requests.request("an error in on_round")

    def _record_timing(self) -> None:
        stopwatch = self._simulation.stopwatch
        stopwatch.lap("io")
        self._recorder.set_timing(self._last_round, stopwatch.reading())

    def _save_and_close(self, status: str, reason: str) -> None:
        with self._stop_requests.taking_its_time():
            self._checkpointer.save()
            if status == "finished" and self._rounds_run:
                self._record_timing()  # the last checkpoint counts towards the last round
            self._checkpointer.close(status, reason)


class _RowWarnings:
    """Warns of a round that suggests a mistake in the settings, once for each kind of mistake."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._has_warned_of_step_scale = False
        self._has_warned_of_empty_round = False

    def check(self, row: dict[str, float]) -> None:
        setup = self._setup
        if not self._has_warned_of_step_scale and oversteps(setup.experiment, setup.runner, row["step_scale"]):
            self._has_warned_of_step_scale = True
            log.warning(f"In round {row['round']}, {step_scale_warning(row['step_scale'])}")
        if not self._has_warned_of_empty_round and not row["participants"]:
            self._has_warned_of_empty_round = True
            log.warning(
                f"Round {row['round']} used no update: none was drawn, or none arrived. `mpifed plan` shows how often."
            )
