"""One launch of one experiment: claiming its folder, and starting or resuming it there."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from mpifed.errors import Interrupted
from mpifed.evaluation.measure import Scores
from mpifed.experiment.schema import Experiment
from mpifed.launch.allocator import reuse_freed_memory
from mpifed.launch.archive import Archive, restore
from mpifed.launch.ending import Ending
from mpifed.launch.fingerprints import Fingerprints, take_fingerprints
from mpifed.launch.options import Options, Outcome
from mpifed.launch.provenance import describe_launch
from mpifed.launch.recorder import Recorder
from mpifed.launch.reproducibility import reproducibly
from mpifed.launch.resuming import Earlier, find_earlier, with_earlier_engine
from mpifed.launch.round_loop import run_rounds
from mpifed.parallel.alarm import Alarm
from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.rounds.problem import Problem
from mpifed.rounds.setting_up import set_up
from mpifed.rounds.worker import Worker
from mpifed.simulation import Simulation
from mpifed.storage.folder import RunFolder

log = logging.getLogger(__name__)


def execute(experiment: Experiment, out: Path, world: World, options: Options) -> Outcome:
    reuse_freed_memory()
    with ExitStack() as stack:
        stack.enter_context(reproducibly(experiment))
        try:
            problem = set_up(experiment, world, options.factories, loading=options.stopper.at_once)
        except Interrupted as stop:
            return Outcome.before_start(str(stop))
        folder = RunFolder(out)
        world.on_root(folder.claim)
        if world.rank == 0:
            stack.callback(folder.release)
        fingerprints, earlier = world.on_root(lambda: inspect_folder(out, problem, options))
        if earlier and earlier.is_over(experiment):
            return Outcome(earlier.header.status, earlier.header.reason, earlier.header.last_round, 0)
        problem = with_earlier_engine(problem, earlier) if earlier else problem
        try:
            with world.together(), options.stopper.at_once():
                problem.engine.prepare()
        except Interrupted as stop:
            return Outcome.before_start(str(stop))
        # A crash must abort before the alarm closes, since that waits for the other ranks.
        alarm = Alarm(world, options.stopper.reason)
        stack.callback(alarm.close)
        with world.aborting_on_crash():
            simulation = Simulation(Worker(problem, world, alarm.check), alarm)
            try:
                recorder, archive, ending = _open(simulation, folder, fingerprints, earlier, options)
            except Interrupted as stop:
                return Outcome.before_start(str(stop))
            return run_rounds(simulation, recorder, archive, ending, options)


def inspect_folder(out: Path, problem: Problem, options: Options) -> tuple[Fingerprints, Earlier | None]:
    fingerprints = take_fingerprints(problem, options.factories)
    return fingerprints, find_earlier(out, problem.experiment, fingerprints, options.overwrite)


def _traced(folder: RunFolder, columns: Sequence[str]) -> dict[str, Array]:
    from mpifed.storage.reading import read_columns  # it brings pandas, which is slow to import

    return read_columns(folder.path, {"rounds": columns})[1]["rounds"]


def _open(
    simulation: Simulation, folder: RunFolder, fingerprints: Fingerprints, earlier: Earlier | None, options: Options
) -> tuple[Recorder, Archive, Ending]:
    problem, world = simulation.problem, simulation.world
    if earlier:
        restore(simulation, earlier.checkpoint)
    clock, ending = simulation.state.clock, Ending(problem, simulation.state)
    number = clock.round
    if earlier and problem.experiment.stop.by_validation:
        ending.recall(world.on_root(lambda: _traced(folder, ending.columns)), number)
    is_last = ending.reason(clock) is not None
    scores = simulation.evaluator.evaluate(simulation.state) if is_last or not number else None
    if not earlier and scores:
        ending.note(number, scores.row)
    if earlier and not scores and not problem.experiment.evaluates(number):
        # An extended run equals an uninterrupted one, in which this round was not the last.
        as_if_longer = Experiment(**earlier.header.config | {"rounds": problem.experiment.rounds})
        was_last = earlier.header.config["rounds"] == number or earlier.header.status == "finished"
        scores = Scores() if was_last and not as_if_longer.evaluates(number) else None

    with world.together():
        if options.overwrite:  # the last chance to take it back
            options.stopper.check_requests()

    launch = describe_launch(problem, world, number, options.stopper.elapsed())
    recorder = Recorder(simulation, folder, [*(earlier.header.launches if earlier else ()), launch], options.case)
    archive = Archive(simulation, folder, recorder, fingerprints, earlier.checkpoint if earlier else None)
    if earlier:
        archive.on_root(lambda: recorder.resume(number, scores))
    else:
        archive.on_root(lambda: recorder.begin(scores or Scores()))
        archive.on_root(folder.clear)
    archive.save()
    log.info(
        f"{f'Resuming after round {number}' if earlier else 'Starting'} in {folder.path}: "
        f"{len(problem.federation.names):,} clients on {world.size} rank{'s' * (world.size > 1)} "
        f"({problem.model.device.type}). The engine is {problem.engine.name}: {problem.engine.reason}."
    )
    return recorder, archive, ending
