"""Round after round, until something ends the launch."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from mpifed.algorithms.weighting import oversteps, step_scale_warning
from mpifed.errors import BadInput, Diverged, Interrupted
from mpifed.evaluation.finish_criteria import FinishCriteria
from mpifed.launch.options import LaunchOptions, Outcome
from mpifed.recording.checkpointer import Checkpointer
from mpifed.recording.recorder import Recorder
from mpifed.rounds.setup import Setup
from mpifed.simulation import Simulation

log = logging.getLogger(__name__)


class Launch(NamedTuple):
    simulation: Simulation
    recorder: Recorder
    archive: Checkpointer
    ending: FinishCriteria
    listeners: list[Callable[[dict[str, float]], object]]
    """They get each round's row, on rank 0."""


def run_rounds(launch: Launch, options: LaunchOptions) -> Outcome:
    simulation, recorder, archive, ending, listeners = launch
    stopwatch, first, stop_requests = simulation.stopwatch, simulation.state.clock.round, options.stop_requests
    listeners = [
        partial(_warn, setup=simulation.setup, warned=set()),
        *listeners,
        *filter(None, [options.on_round]),
    ]
    stopwatch.met_at = time.perf_counter()
    number, status, reason = first, "finished", ""
    callback_error: Exception | None = None

    def time_round() -> None:
        stopwatch.lap("io")
        recorder.time(number, stopwatch.reading())

    try:
        while (finished_by := ending.reason(simulation.state.clock)) is None:
            if number - first == options.stop_after:
                raise Interrupted("--stop-after")
            stop_requests.saving_seconds = archive.saving_seconds
            stopwatch.restart()
            finished, scores = simulation.advance(ending.evaluates, archive.votes)
            number += 1
            ending.note(number, scores.row)
            archive.best.note(simulation.state, scores.row)
            if simulation.world.rank == 0:
                try:
                    row = recorder.add(finished, scores)
                    for listener in listeners:
                        listener(row)
                except Exception as error:  # raised again below, once all ranks have saved
                    callback_error = error
                    stop_requests.request("an error in on_round")
            with stop_requests.taking_its_time():
                archive.keep_up(time_round)
            time_round()
        reason = finished_by
    except Interrupted as stop:
        status, reason = "stopped", str(stop)
    except Diverged as divergence:
        status, reason = "diverged", str(divergence)
    except BadInput as refusal:
        with stop_requests.taking_its_time():
            archive.save()
            archive.close("stopped", str(refusal))
        raise
    with stop_requests.taking_its_time():
        archive.save()
        if status == "finished" and number > first:
            time_round()
        archive.close(status, reason)
    if archive.best.round >= 0:
        log.info(f"The best model is that of round {archive.best.round}.")
    with simulation.world.together():
        if callback_error:
            raise callback_error
    return Outcome(status, reason, number, number - first)


def _warn(row: dict[str, float], setup: Setup, warned: set[str]) -> None:
    if oversteps(setup.experiment, setup.runner, row["step_scale"]) and "step_scale" not in warned:
        warned.add("step_scale")
        log.warning(f"In round {row['round']}, {step_scale_warning(row['step_scale'])}")
    if not row["participants"] and "participants" not in warned:
        warned.add("participants")
        log.warning(
            f"Round {row['round']} used no update: none was drawn, or none arrived. `mpifed plan` shows how often."
        )
