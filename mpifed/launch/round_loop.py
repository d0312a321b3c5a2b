"""Round after round, until something ends the launch."""

import logging

from mpifed.algorithms.weighting import LARGE_STEP_SCALE, step_scale_warning
from mpifed.errors import BadInput, Diverged, Interrupted
from mpifed.launch.archive import Archive
from mpifed.launch.ending import Ending
from mpifed.launch.options import Options, Outcome
from mpifed.launch.recorder import Recorder
from mpifed.simulation import Simulation

log = logging.getLogger(__name__)


def run_rounds(
    simulation: Simulation, recorder: Recorder, archive: Archive, ending: Ending, options: Options
) -> Outcome:
    stopwatch, first, warned = simulation.stopwatch, simulation.state.clock.round, set[str]()
    number, status, reason = first, "finished", ""
    callback_error: Exception | None = None

    def time_round() -> None:
        stopwatch.lap("io")
        recorder.time(number, stopwatch.reading())

    try:
        while (finished_by := ending.reason(simulation.state.clock)) is None:
            if number - first == options.stop_after:
                raise Interrupted("--stop-after")
            options.stopper.saving_seconds = archive.saving_seconds
            stopwatch.restart()
            finished, scores = simulation.advance(ending.evaluates)
            number += 1
            ending.note(number, scores.row)
            if simulation.world.rank == 0:
                try:
                    _announce(recorder.add(finished, scores), options, warned)
                except Exception as error:  # raised again below, once all ranks have saved
                    callback_error = error
                    options.stopper.request("an error in on_round")
            archive.keep_up(time_round)
            time_round()
        reason = finished_by
    except Interrupted as stop:
        status, reason = "stopped", str(stop)
    except Diverged as divergence:
        status, reason = "diverged", str(divergence)
    except BadInput as refusal:
        archive.save()
        archive.close("stopped", str(refusal))
        raise
    archive.save()
    if status == "finished" and number > first:
        time_round()
    archive.close(status, reason)
    with simulation.world.together():
        if callback_error:
            raise callback_error
    return Outcome(status, reason, number, number - first)


def _announce(row: dict[str, float], options: Options, warned: set[str]) -> None:
    if row["step_scale"] > LARGE_STEP_SCALE and "step_scale" not in warned:
        warned.add("step_scale")
        log.warning(f"In round {row['round']}, {step_scale_warning(row['step_scale'])}")
    if not row["participants"] and "participants" not in warned:
        warned.add("participants")
        log.warning(
            f"Round {row['round']} used no update: none was drawn, or none arrived. `mpifed plan` shows how often."
        )
    if options.on_round:
        options.on_round(row)
