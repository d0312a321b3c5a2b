"""One launch of one experiment: start or resume it, run rounds until something ends it, and save."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch

from mpifed.algorithms.weighting import LARGE_STEP_SCALE, step_scale_warning
from mpifed.errors import BadInput, Diverged, Interrupted
from mpifed.experiment.schema import Experiment
from mpifed.launch.allocator import reuse_freed_memory
from mpifed.launch.archive import Archive, restore
from mpifed.launch.provenance import describe_launch
from mpifed.launch.recorder import Recorder
from mpifed.launch.resuming import Earlier, find_earlier, fingerprints
from mpifed.launch.stopping import Stopper
from mpifed.parallel.alarm import Alarm
from mpifed.parallel.world import World
from mpifed.randomness import seeded_globally
from mpifed.rounds.evaluation import Scores
from mpifed.rounds.problem import Factories, Problem, set_up
from mpifed.simulation import Simulation
from mpifed.storage.folder import TRACE, RunFolder
from mpifed.storage.header import verified_header

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    stopper: Stopper
    factories: Factories = field(default_factory=Factories)
    on_round: Callable[[dict[str, float]], object] | None = None
    stop_after: int | None = None
    overwrite: bool = False
    case: str = ""


@dataclass(frozen=True)
class Outcome:
    status: str
    reason: str
    last_round: int
    rounds_run: int
    """In this launch."""
    started: bool = True
    """If not, the folder may hold nothing, or another run."""

    @classmethod
    def before_start(cls, reason: str) -> "Outcome":
        return cls("stopped", reason, 0, 0, started=False)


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
        prints, earlier = world.on_root(lambda: inspect_folder(out, problem, options.overwrite))
        if earlier and earlier.is_over(experiment.rounds):
            return Outcome(earlier.header.status, earlier.header.reason, earlier.header.last_round, 0)
        # A crash must abort before the alarm closes, since that waits for the other ranks.
        alarm = Alarm(world, options.stopper.reason)
        stack.callback(alarm.close)
        with world.aborting_on_crash():
            simulation = Simulation(problem, world, alarm)
            try:
                recorder, archive = _open(simulation, folder, prints, earlier, options)
            except Interrupted as stop:
                return Outcome.before_start(str(stop))
            return _run(simulation, recorder, archive, options)


def inspect_folder(out: Path, problem: Problem, overwrite: bool) -> tuple[dict[str, str], Earlier | None]:
    prints = fingerprints(problem)
    if overwrite and not written_before_requeue(out):
        return prints, None
    return prints, find_earlier(out, problem.experiment, prints)


def written_before_requeue(out: Path) -> bool:
    """A requeued job repeats its command, and would otherwise overwrite its own progress for ever."""
    if not int(os.environ.get("SLURM_RESTART_COUNT", 0)) or not (out / TRACE).exists():
        return False
    try:
        return bool(verified_header(out / TRACE).launches[-1]["slurm_job_id"] == os.environ.get("SLURM_JOB_ID"))
    except BadInput:
        return False


@contextmanager
def reproducibly(experiment: Experiment) -> Iterator[None]:
    """The caller's thread count and random streams come back afterwards."""
    threads = torch.get_num_threads()
    torch.set_num_threads(experiment.run.threads)
    try:
        exact_convolutions = torch.backends.cudnn.flags(
            torch.backends.cudnn.enabled, deterministic=True, allow_tf32=False
        )
        with seeded_globally(experiment.seed), exact_convolutions:
            yield
    finally:
        torch.set_num_threads(threads)


def _open(
    simulation: Simulation, folder: RunFolder, prints: dict[str, str], earlier: Earlier | None, options: Options
) -> tuple[Recorder, Archive]:
    problem, world = simulation.problem, simulation.world
    if earlier:
        restore(simulation, earlier.checkpoint)
    number = simulation.state.moment.round
    scores = simulation.evaluate() if number in (0, problem.experiment.rounds) else None
    if earlier and not scores and not problem.experiment.evaluates(number):
        # An extended run equals an uninterrupted one, in which this round was not the last.
        as_if_longer = Experiment(**earlier.header.config | {"rounds": problem.experiment.rounds})
        scores = None if as_if_longer.evaluates(number) or earlier.header.config["rounds"] != number else Scores()

    with world.together():
        if options.overwrite:  # the last chance to take it back
            options.stopper.check_requests()

    launch = describe_launch(problem, world, number, options.stopper.elapsed())
    recorder = Recorder(problem, world, folder, [*(earlier.header.launches if earlier else ()), launch], options.case)
    archive = Archive(simulation, folder, recorder, prints, earlier.checkpoint if earlier else None)
    if earlier:
        archive.on_root(lambda: recorder.resume(number, scores))
    else:
        archive.on_root(lambda: recorder.begin(scores or Scores()))
        archive.on_root(folder.clear)
    archive.save()
    log.info(
        f"{f'Resuming after round {number}' if earlier else 'Starting'} in {folder.path}: "
        f"{len(problem.federation.names):,} clients on {world.size} rank{'s' * (world.size > 1)} "
        f"({problem.model.device.type}). The engine is {problem.engine.name}: {problem.engine_reason}."
    )
    return recorder, archive


def _run(simulation: Simulation, recorder: Recorder, archive: Archive, options: Options) -> Outcome:
    stopwatch, first, warned = simulation.stopwatch, simulation.state.moment.round, set[str]()
    number, status, reason = first, "finished", ""
    callback_error: Exception | None = None

    def time_round() -> None:
        stopwatch.lap("io")
        recorder.time(number, stopwatch.reading())

    try:
        while number < simulation.problem.experiment.rounds:
            if number - first == options.stop_after:
                raise Interrupted("--stop-after")
            options.stopper.saving_seconds = archive.saving_seconds
            stopwatch.restart()
            finished = simulation.advance()
            number += 1
            if simulation.world.rank == 0:
                try:
                    _announce(recorder.add(finished), options, warned)
                except Exception as error:  # raised again below, once all ranks have saved
                    callback_error = error
                    options.stopper.request("an error in on_round")
            archive.keep_up(time_round)
            time_round()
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
        log.warning(f"Round {row['round']} used no update: all were late or dropped. `mpifed plan` shows how often.")
    if options.on_round:
        options.on_round(row)
