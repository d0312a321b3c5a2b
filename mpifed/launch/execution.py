"""One launch of one experiment: claiming its folder, and starting or resuming it there."""

import logging
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from mpifed.errors import BadInput, Diverged, Interrupted
from mpifed.evaluation.finish_criteria import FinishCriteria
from mpifed.evaluation.scorer import Scores
from mpifed.experiment.schema import Experiment
from mpifed.launch.allocator import reuse_freed_memory
from mpifed.launch.memory import warn_if_short
from mpifed.launch.options import LaunchOptions, Outcome
from mpifed.launch.round_loop import Launch, run_rounds
from mpifed.parallel.devices import with_gpu_sharers
from mpifed.parallel.stop_broadcast import StopBroadcast
from mpifed.parallel.world import World
from mpifed.quiet import silenced
from mpifed.ragged import Array
from mpifed.recording import tensorboard
from mpifed.recording.checkpointer import Checkpointer
from mpifed.recording.provenance import describe_launch
from mpifed.recording.recorder import Recorder
from mpifed.resuming.fingerprints import Fingerprints, take_fingerprints
from mpifed.resuming.previous_run import (
    PreviousRun,
    checkpoint_with_other_encoding,
    find_previous_run,
    with_previous_engine,
)
from mpifed.rounds.assembly import set_up
from mpifed.rounds.reproducibility import lacks_deterministic_kernel, reproducibly
from mpifed.rounds.setup import Setup
from mpifed.simulation import Simulation
from mpifed.storage.folder import RunFolder
from mpifed.storage.protection import Inputs, inputs_of, refuse_to_write_over
from mpifed.storage.trace_writer import TraceWriter

log = logging.getLogger(__name__)


def execute(experiment: Experiment, out: Path, world: World, options: LaunchOptions) -> Outcome:
    """On a GPU it insists on deterministic kernels, unless the run needs one that torch lacks."""
    reuse_freed_memory()
    world.on_root(lambda: refuse_to_write_over(out, files_read(experiment, options)))
    world = with_gpu_sharers(world, [experiment.run.device])
    try:
        return _launch(experiment, out, world, options, strict=True)
    except BadInput as failure:
        if not lacks_deterministic_kernel(failure):
            raise
    log.warning("torch has no deterministic kernel for an operation of this run, so its last bits may vary.")
    return _launch(experiment, out, world, options, strict=False)


def files_read(experiment: Experiment, options: LaunchOptions) -> Inputs:
    own_file = [("The experiment", options.file)] if options.file else []
    return inputs_of(experiment.model_dump()) + own_file


def _launch(experiment: Experiment, out: Path, world: World, options: LaunchOptions, strict: bool) -> Outcome:
    with ExitStack() as stack:
        stack.enter_context(options.stop_requests.detecting_hangs(world.name, has_other_ranks=world.size > 1))
        stack.enter_context(reproducibly(experiment, world, strict))
        try:
            setup = prepared(experiment, out, world, options)
            folder = RunFolder(out)
            with options.stop_requests.taking_its_time():
                world.on_root(folder.claim)
                if world.rank == 0:
                    stack.callback(folder.release)
                fingerprints, earlier = inspect_folder(out, setup, world, options)
            if earlier and earlier.is_over(experiment):
                if earlier.changed_code:
                    log.warning(f"{out} is finished, so its results are those of your earlier code.")
                return Outcome(earlier.header.status, earlier.header.reason, earlier.header.last_round, 0)
            setup = with_previous_engine(setup, earlier.header) if earlier else setup
            with world.together(), options.stop_requests.interruptible():
                setup.engine.prepare()
        except Interrupted as stop:
            return Outcome.before_start(str(stop))
        # A crash must abort before the stop broadcast closes, since that waits for the other ranks.
        stop_broadcast = StopBroadcast(world, options.stop_requests.reason)
        stack.callback(stop_broadcast.close)
        with world.aborting_on_crash():
            with world.together():
                worker = options.worker(setup, world, stop_broadcast)
                warn_if_short(worker)
            try:
                launch = _open(Simulation(worker), folder, fingerprints, earlier, options, stack)
            except Interrupted as stop:
                return Outcome.before_start(str(stop))
            except Diverged as divergence:  # the round that it resumes after had not been evaluated
                return Outcome("diverged", str(divergence), earlier.checkpoint.round if earlier else 0, 0)
            return run_rounds(launch, options)


def prepared(experiment: Experiment, out: Path, world: World, options: LaunchOptions) -> Setup:
    if experiment.run.tensorboard:
        world.on_root(tensorboard.check_installed)
    set_up_with = partial(
        set_up, experiment, world, loading=options.stop_requests.interruptible, entries=options.entries
    )
    setup = set_up_with()
    may_differ = experiment.model.init or "vocabulary" in setup.federation.corpus.encoding
    if not may_differ or options.overwrite:
        return setup
    if not (own := world.on_root(lambda: checkpoint_with_other_encoding(out, setup.federation))):
        return setup
    with silenced():  # what there is to say has just been said
        return set_up_with(own=own)


def inspect_folder(
    out: Path, setup: Setup, world: World, options: LaunchOptions
) -> tuple[Fingerprints, PreviousRun | None]:
    """On all ranks together."""
    fingerprints = world.on_root(lambda: take_fingerprints(setup))
    return fingerprints, find_previous_run(
        out, setup.experiment, fingerprints, world, overwrite=options.overwrite, accept_changes=options.accept_changes
    )


def _recovered_rounds(folder: RunFolder, earlier: PreviousRun) -> dict[str, Array]:
    """It first publishes the rows that a killed job left beside the trace."""
    from mpifed.storage.reading import read_columns  # it brings pandas, which is slow to import

    if earlier.header.last_round < earlier.checkpoint.round:
        with folder.reporting_faults():
            (writer := TraceWriter(folder)).continue_published()
            writer.publish(last=True)
    return read_columns(folder.path, {"rounds": None})[1]["rounds"]


def _open(
    simulation: Simulation,
    folder: RunFolder,
    fingerprints: Fingerprints,
    earlier: PreviousRun | None,
    options: LaunchOptions,
    stack: ExitStack,
) -> Launch:
    setup, world, number = simulation.setup, simulation.world, earlier.checkpoint.round if earlier else 0
    described = describe_launch(setup, world, number, options.stop_requests.elapsed())
    described |= {"code": fingerprints.code, "accepted_changes": earlier.changed_code if earlier else []}
    launches = [*(earlier.header.launches if earlier else ()), described]
    recorder = Recorder(simulation, folder, launches, options.case, fingerprints.inputs)
    stack.callback(recorder.close)
    with options.stop_requests.taking_its_time():
        archive = Checkpointer(simulation, folder, recorder, fingerprints, earlier.checkpoint if earlier else None)
    launch = Launch(simulation, recorder, archive, ending := FinishCriteria(setup, simulation.state), [])
    if earlier and (setup.experiment.stop.by_validation or archive.best.starts_late):
        rounds = world.on_root(lambda: _recovered_rounds(folder, earlier))
        ending.recall(rounds, number)
        archive.best.recall(rounds, simulation.state)
    scores = _opening_scores(simulation, ending, earlier)
    if scores:
        archive.best.note(simulation.state, scores.row)
    if scores and not earlier:
        ending.note(number, scores.row)

    with world.together():
        if options.overwrite:  # the last chance to take it back
            options.stop_requests.raise_if_requested()

    with options.stop_requests.taking_its_time():
        if earlier:
            archive.on_root(lambda: recorder.resume(number, scores))
        else:
            archive.on_root(lambda: recorder.begin(scores or Scores()))
            archive.on_root(folder.clear)
        archive.save()
    if setup.experiment.run.tensorboard and world.rank == 0:
        stack.callback((writer := tensorboard.Events(folder.path, number + (not scores), setup.experiment)).close)
        writer.add({"round": number, **(scores or Scores()).row})
        launch.listeners.append(writer.add)
    log.info(
        f"{f'Resuming after round {number}' if earlier else 'Starting'} in {folder.path}: "
        f"{len(setup.federation.names):,} clients on {world.size} rank{'s' * (world.size > 1)} "
        f"({setup.model.device.type}). The engine is {setup.engine.name}: {setup.engine.reason}."
    )
    return launch


def _opening_scores(simulation: Simulation, ending: FinishCriteria, earlier: PreviousRun | None) -> Scores | None:
    """For the row of the round that the launch starts after. With None, that stays as it is."""
    clock, experiment = simulation.state.clock, simulation.setup.experiment
    if not earlier or not clock.round or ending.reason(clock) is not None:
        return simulation.evaluator.evaluate(simulation.state)
    # An extended run equals an uninterrupted one, in which this round was not the last.
    as_if_longer = Experiment(**earlier.header.config | {"rounds": experiment.rounds})
    was_last = earlier.header.config["rounds"] == clock.round or earlier.header.status == "finished"
    is_regular = experiment.evaluates(clock.round) or as_if_longer.evaluates(clock.round)
    return Scores() if was_last and not is_regular else None
