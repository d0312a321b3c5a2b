"""The steps of a launch: prepare the run, claim its folder, look for a previous run, open the run, and run rounds."""

import logging
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from mpifed.errors import BadInput, Diverged, Interrupted
from mpifed.experiment.schema import Experiment
from mpifed.launch.allocator import reuse_freed_memory
from mpifed.launch.memory import warn_if_short
from mpifed.launch.opening import open_run
from mpifed.launch.options import LaunchOptions, Outcome
from mpifed.launch.stop_requests import StopRequests
from mpifed.parallel.devices import with_gpu_sharers
from mpifed.parallel.stop_broadcast import StopBroadcast
from mpifed.parallel.world import World
from mpifed.quiet import silenced
from mpifed.recording import tensorboard
from mpifed.resuming.fingerprints import Fingerprints, take_fingerprints
from mpifed.resuming.previous_run import (
    PreviousRun,
    checkpoint_with_other_encoding,
    find_previous_run,
    with_previous_engine,
)
from mpifed.rounds.assembly import set_up
from mpifed.rounds.engine_check import with_engine_checked
from mpifed.rounds.reproducibility import lacks_deterministic_kernel, reproducibly
from mpifed.rounds.setup import Setup
from mpifed.simulation import Simulation
from mpifed.storage.folder import RunFolder
from mpifed.storage.protection import Inputs, inputs_of, refuse_to_write_over

log = logging.getLogger(__name__)


def execute(experiment: Experiment, out: Path, world: World, options: LaunchOptions) -> Outcome:
    """Start or resume a run in the folder `out`. All ranks call it together.

    On a GPU it insists on deterministic kernels, unless the run needs one that torch lacks.
    """
    reuse_freed_memory()
    world.on_root(lambda: refuse_to_write_over(out, files_read(experiment, options)))
    world = with_gpu_sharers(world, [experiment.run.device])
    try:
        return _launch(experiment, out, world, options, is_strictly_deterministic=True)
    except BadInput as failure:
        if not lacks_deterministic_kernel(failure):
            raise
    log.warning("torch has no deterministic kernel for an operation of this run, so its last bits may vary.")
    return _launch(experiment, out, world, options, is_strictly_deterministic=False)


def _launch(
    experiment: Experiment, out: Path, world: World, options: LaunchOptions, is_strictly_deterministic: bool
) -> Outcome:
    stop_requests = options.stop_requests
    with ExitStack() as cleanup:
        cleanup.enter_context(stop_requests.detecting_hangs(world.name, has_other_ranks=world.size > 1))
        cleanup.enter_context(reproducibly(experiment, world, is_strictly_deterministic))
        try:
            setup = prepare(experiment, out, world, options)
            with stop_requests.taking_its_time():
                folder = _claim_folder(out, world, cleanup)
                fingerprints, previous = inspect_folder(out, setup, world, options)
            if previous and previous.is_over(experiment):
                return _outcome_of(previous, out)
            setup = _prepare_engine(setup, previous, world, stop_requests)
        except Interrupted as stop:
            return Outcome.before_start(str(stop))

        # A crash must abort before the stop broadcast closes, since that waits for the other ranks.
        stop_broadcast = StopBroadcast(world, stop_requests.reason)
        cleanup.callback(stop_broadcast.close)
        with world.aborting_on_crash():
            simulation = _make_simulation(setup, world, stop_broadcast, options)
            try:
                round_loop = open_run(simulation, folder, fingerprints, previous, options, cleanup)
            except Interrupted as stop:
                return Outcome.before_start(str(stop))
            except Diverged as divergence:  # the round that it resumes after had not been evaluated
                return Outcome("diverged", str(divergence), last_round=simulation.state.clock.round)
            return round_loop.run()


def files_read(experiment: Experiment, options: LaunchOptions) -> Inputs:
    """Return the files that a run reads, and so must not replace."""
    inputs = inputs_of(experiment.model_dump())
    if options.file:
        inputs.append(("The experiment", options.file))
    return inputs


def prepare(experiment: Experiment, out: Path, world: World, options: LaunchOptions) -> Setup:
    """Load the data and build the model and the parts. Samples are encoded as the run in `out` encoded them."""
    if experiment.run.tensorboard:
        world.on_root(tensorboard.check_installed)
    set_up_run = partial(
        set_up, experiment, world, loading=options.stop_requests.interruptible, cache_entries=options.cache_entries
    )
    setup = set_up_run()

    encoding_may_differ = experiment.model.init or "vocabulary" in setup.federation.corpus.encoding
    if options.overwrite or not encoding_may_differ:
        return setup
    checkpoint = world.on_root(lambda: checkpoint_with_other_encoding(out, setup.federation))
    if checkpoint is None:
        return setup
    with silenced():  # its notes have just been shown
        return set_up_run(checkpoint=checkpoint)


def _claim_folder(out: Path, world: World, cleanup: ExitStack) -> RunFolder:
    """Keep other jobs out of the folder until the launch ends."""
    folder = RunFolder(out)
    world.on_root(folder.claim)
    if world.rank == 0:
        cleanup.callback(folder.release)
    return folder


def inspect_folder(
    out: Path, setup: Setup, world: World, options: LaunchOptions
) -> tuple[Fingerprints, PreviousRun | None]:
    """Return this run's fingerprints, and the run to resume if the folder holds one. All ranks call it together."""
    fingerprints = world.on_root(lambda: take_fingerprints(setup))
    previous = find_previous_run(
        out, setup.experiment, fingerprints, world, overwrite=options.overwrite, accept_changes=options.accept_changes
    )
    return fingerprints, previous


def _outcome_of(previous: PreviousRun, out: Path) -> Outcome:
    """Return the outcome of a launch that finds its run over already."""
    if previous.changed_code:
        log.warning(f"{out} is finished, so its results are those of your earlier code.")
    return Outcome(previous.header.status, previous.header.reason, previous.header.last_round)


def _prepare_engine(setup: Setup, previous: PreviousRun | None, world: World, stop_requests: StopRequests) -> Setup:
    """Settle which engine runs, let it compile its kernels, and check it."""
    if previous:
        setup = with_previous_engine(setup, previous.header)
    with world.together(), stop_requests.interruptible():
        setup.engine.prepare()
    with stop_requests.taking_its_time():
        return with_engine_checked(setup, world)


def _make_simulation(setup: Setup, world: World, stop_broadcast: StopBroadcast, options: LaunchOptions) -> Simulation:
    with world.together():
        worker = options.make_worker(setup, world, stop_broadcast)
        warn_if_short(worker)
    return Simulation(worker)
