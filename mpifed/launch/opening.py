"""Opening a run: bringing the simulation and its folder to the round that the launch starts after."""

import logging
from contextlib import ExitStack

from mpifed.evaluation.finish_criteria import FinishCriteria
from mpifed.evaluation.regular_rounds import RoundSpan, is_regular, span_in
from mpifed.evaluation.scorer import Scores
from mpifed.experiment.schema import Experiment
from mpifed.launch.options import LaunchOptions, RowListener
from mpifed.launch.round_loop import RoundLoop
from mpifed.ragged import Array
from mpifed.recording.checkpointer import Checkpointer
from mpifed.recording.provenance import describe_launch
from mpifed.recording.recorder import Recorder
from mpifed.recording.tensorboard import TensorBoardLog
from mpifed.resuming.fingerprints import Fingerprints
from mpifed.resuming.previous_run import PreviousRun
from mpifed.simulation import Simulation
from mpifed.storage.folder import RunFolder
from mpifed.storage.trace_writer import TraceWriter

log = logging.getLogger(__name__)


def open_run(
    simulation: Simulation,
    folder: RunFolder,
    fingerprints: Fingerprints,
    previous: PreviousRun | None,
    options: LaunchOptions,
    cleanup: ExitStack,
) -> RoundLoop:
    """Restore the previous run or begin a new one, save that state, and return the loop that goes on from there."""
    stop_requests = options.stop_requests
    recorder = _make_recorder(simulation, folder, fingerprints, previous, options)
    cleanup.callback(recorder.close)
    with stop_requests.taking_its_time():
        checkpointer = Checkpointer(simulation, folder, recorder, fingerprints)
        if previous:
            checkpointer.restore(previous.checkpoint)
    state = simulation.state

    criteria = FinishCriteria(simulation.setup, state)
    scores: Scores | None
    span = RoundSpan(state.clock.round)  # its times count only under run.eval_seconds, and are then in the trace
    if previous:
        experiment = simulation.setup.experiment
        goes_by_time = experiment.run.eval_seconds or previous.header.config["run"].get("eval_seconds")
        starts_late = any(best.starts_late for best in checkpointer.best_models)
        if experiment.stop.by_validation or starts_late or goes_by_time:
            rounds = simulation.world.on_root(lambda: _read_earlier_rounds(folder, previous))
            span = span_in(rounds["sim_time"], state.clock.round)
            criteria.replay(rounds, state.clock.round)
            for best in checkpointer.best_models:
                best.replay(rounds, state)
        scores = _scores_on_resuming(simulation, criteria, previous, span)
    else:
        scores = simulation.evaluator.evaluate(state)
        criteria.note(span, scores.row)
    if scores:
        for best in checkpointer.best_models:
            best.note(state, span, scores.row)

    with simulation.world.together():
        if options.overwrite:  # the last chance to take it back
            stop_requests.raise_if_requested()
    with stop_requests.taking_its_time():
        if previous:
            checkpointer.write_on_root(lambda: recorder.resume_trace(state.clock.round, scores))
        else:
            checkpointer.write_on_root(lambda: recorder.begin_trace(scores or Scores()))
            checkpointer.write_on_root(folder.clear)
        checkpointer.save()

    listeners: list[RowListener] = []
    if simulation.setup.experiment.run.tensorboard and simulation.world.rank == 0:
        listeners.append(_open_tensorboard(simulation, folder, scores, cleanup))
    if options.on_round:
        listeners.append(options.on_round)
    _announce(simulation, folder, is_resumed=previous is not None)
    return RoundLoop(simulation, recorder, checkpointer, criteria, listeners, options)


def _make_recorder(
    simulation: Simulation,
    folder: RunFolder,
    fingerprints: Fingerprints,
    previous: PreviousRun | None,
    options: LaunchOptions,
) -> Recorder:
    """Return a recorder whose trace lists this launch after the earlier ones."""
    after_round = previous.checkpoint.round if previous else 0
    launch = describe_launch(simulation.setup, simulation.world, after_round, options.stop_requests.elapsed())
    launch["code"] = fingerprints.code
    launch["accepted_changes"] = previous.changed_code if previous else []
    earlier_launches = previous.header.launches if previous else []
    return Recorder(simulation, folder, [*earlier_launches, launch], options.case, fingerprints.inputs)


def _read_earlier_rounds(folder: RunFolder, previous: PreviousRun) -> dict[str, Array]:
    """Return the columns of /rounds, after publishing the rows that a killed job left beside the trace."""
    from mpifed.storage.reading import read_columns  # it brings pandas, which is slow to import

    if previous.header.last_round < previous.checkpoint.round:
        with folder.reporting_faults():
            writer = TraceWriter(folder)
            writer.continue_published()
            writer.publish(last=True)
    _, tables = read_columns(folder.path, {"rounds": None})
    return tables["rounds"]


def _scores_on_resuming(
    simulation: Simulation, criteria: FinishCriteria, previous: PreviousRun, span: RoundSpan
) -> Scores | None:
    """Return the scores that replace those of the round that the run resumes after, or None to leave them.

    The trace must end up as that of an uninterrupted run, in which a round is also evaluated for being the last.
    """
    clock = simulation.state.clock
    is_last_now = criteria.reason(clock) is not None
    if clock.round == 0 or is_last_now:
        return simulation.evaluator.evaluate(simulation.state)

    experiment = simulation.setup.experiment
    header = previous.header
    previous_extended = Experiment(**header.config | {"rounds": experiment.rounds})
    was_last = header.config["rounds"] == clock.round or header.status == "finished"
    is_evaluated_anyway = is_regular(experiment.run, span) or is_regular(previous_extended.run, span)
    if was_last and not is_evaluated_anyway:
        return Scores()
    return None


def _open_tensorboard(
    simulation: Simulation, folder: RunFolder, scores: Scores | None, cleanup: ExitStack
) -> RowListener:
    """Open TensorBoard's log at the first round whose row this launch writes."""
    round_number = simulation.state.clock.round
    first_round = round_number if scores else round_number + 1
    is_epsilon_imagined = bool(simulation.setup.experiment.privacy.noise_cohort)
    tensorboard = TensorBoardLog(folder.path, first_round, is_epsilon_imagined)
    cleanup.callback(tensorboard.close)
    if scores:
        tensorboard.add({"round": round_number, **scores.row})
    return tensorboard.add


def _announce(simulation: Simulation, folder: RunFolder, is_resumed: bool) -> None:
    setup = simulation.setup
    action = f"Resuming after round {simulation.state.clock.round}" if is_resumed else "Starting"
    ranks = "1 rank" if simulation.world.size == 1 else f"{simulation.world.size} ranks"
    log.info(
        f"{action} in {folder.path}: {len(setup.federation.names):,} clients on {ranks} ({setup.model.device.type}). "
        f"The engine is {setup.engine.name}: {setup.engine.reason}."
    )
