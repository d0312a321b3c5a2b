"""Keeping a run on disk. A round's rows are written before its checkpoint, so the trace always reaches that far."""

import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mpifed.models.state.state_dicts import describe_extras
from mpifed.ragged import Array
from mpifed.recording.best import best_models
from mpifed.recording.client_files import PARTS_PATTERN, ClientEntries, ClientFiles
from mpifed.recording.export_facts import describe_exports
from mpifed.recording.recorder import Recorder
from mpifed.resuming.fingerprints import Fingerprints
from mpifed.rounds.state import State
from mpifed.simulation import Simulation
from mpifed.storage.checkpoint import Checkpoint, write_checkpoint
from mpifed.storage.folder import CHECKPOINT, PREVIOUS_CHECKPOINT, RunFolder


class _Progress(NamedTuple):
    """What tells one checkpoint of a run from another."""

    round: int
    best_rounds: tuple[int, ...]


class Checkpointer:
    """Saves and restores a simulation, and decides when the trace is written.

    All ranks make it, and call its methods, together.
    """

    def __init__(
        self, simulation: Simulation, folder: RunFolder, recorder: Recorder, fingerprints: Fingerprints
    ) -> None:
        self.best_models = best_models(simulation.setup, simulation.clients)
        self.saving_seconds = 0.0
        """How long the last checkpoint took."""
        self._simulation = simulation
        self._world = simulation.world
        self._settings = simulation.setup.experiment.run
        self._folder = folder
        self._recorder = recorder
        self._fingerprints = fingerprints
        self._client_files = ClientFiles(simulation.clients, folder, simulation.world)
        self._export_attributes, self._export_arrays = describe_exports(simulation.setup)
        self._votes = np.zeros(2, np.int64)
        self._saved: _Progress | None = None
        self._saved_parts = ""
        self._saved_at = time.monotonic()

    def restore(self, checkpoint: Checkpoint) -> None:
        """Put the simulation where the checkpoint left off."""
        for best in self.best_models:
            best.restore(checkpoint)
        self._simulation.state = State.from_checkpoint(checkpoint, self._simulation.setup)
        self._client_files.restore(checkpoint)
        self._saved_parts = checkpoint.attributes.get("parts", "")
        # If the run resumes from the spare, the latest checkpoint is damaged, and must not become the next spare.
        if checkpoint.path.name == CHECKPOINT:
            self._saved = _Progress(checkpoint.round, tuple(best.round_in(checkpoint) for best in self.best_models))

    def votes(self) -> Array:
        """Return this rank's votes for a checkpoint and for writing the trace. The round adds them up in place.

        The ranks' clocks differ, so they vote in order to act alike.
        """
        is_checkpoint_due = time.monotonic() - self._saved_at >= self._settings.checkpoint_seconds
        self._votes[:] = (is_checkpoint_due, self._recorder.is_due)
        return self._votes

    def write_as_voted(self, before_writing: Callable[[], None]) -> None:
        """After a round, write whatever some rank has voted for, or `run.checkpoint_rounds` asks for."""
        for_checkpoint, for_trace = self._votes.tolist()
        interval = self._settings.checkpoint_rounds
        if for_checkpoint or (interval and self._simulation.state.clock.round % interval == 0):
            before_writing()
            self.save()
        elif for_trace:
            before_writing()
            self._start_writing_trace()

    def save(self) -> None:
        """Write the rows so far, and then a checkpoint, unless the one on disk is up to date."""
        started = time.monotonic()
        progress = _Progress(self._simulation.state.clock.round, tuple(best.round for best in self.best_models))
        self._start_writing_trace()
        if progress == self._saved:
            self.write_on_root(self._recorder.finish_writing)
        else:
            client_entries = self._client_files.save(progress.round)
            self.write_on_root(lambda: self._write_checkpoint(client_entries))
        self._saved = progress
        self._saved_at = time.monotonic()
        self.saving_seconds = self._saved_at - started

    def close(self, status: str, reason: str) -> None:
        """Publish the trace with the status that the launch ends in."""
        self._start_writing_trace(status, reason)
        self.write_on_root(self._recorder.finish_writing)

    def write_on_root(self, write: Callable[[], object]) -> None:
        """Let rank 0 write to the folder. A fault, such as a full disk, is raised on all ranks."""
        with self._world.together(), self._folder.reporting_faults():
            if self._world.rank == 0:
                write()

    def _start_writing_trace(self, status: str = "running", reason: str = "") -> None:
        timings = self._recorder.collect_timings()
        self.write_on_root(lambda: self._recorder.start_writing(timings, status, reason))

    def _write_checkpoint(self, clients: ClientEntries) -> None:
        attributes = self._attributes() | clients.attributes
        arrays = self._arrays() | clients.arrays
        draft = self._folder.draft()
        write_checkpoint(draft, attributes, arrays, clients.rows)

        # The rename commits the round, so its rows must be on disk first.
        self._recorder.finish_writing()
        spare = PREVIOUS_CHECKPOINT if self._saved else None
        self._folder.publish(draft, CHECKPOINT, spare)

        parts_of_spare = self._saved_parts
        self._saved_parts = clients.attributes.get("parts", "")
        self._folder.remove_parts(PARTS_PATTERN, but=(parts_of_spare, self._saved_parts))

    def _attributes(self) -> dict[str, Any]:
        setup = self._simulation.setup
        clock = self._simulation.state.clock
        corpus = setup.federation.corpus
        samples = {
            "task": corpus.task,
            "outputs": corpus.outputs,
            "shapes": corpus.shapes,
            "digests": setup.federation.sample_digests(),
        }
        return {
            "round": clock.round,
            "sim_time": clock.time,
            "config": setup.experiment.as_json(),
            "fingerprints": json.dumps(self._fingerprints.inputs),
            "sources": json.dumps(self._fingerprints.sources),
            "module": describe_extras(setup.model.module),
            "labels": json.dumps(corpus.classes),
            "encoding": json.dumps(corpus.encoding),
            "samples": json.dumps(samples),
            "places": json.dumps(setup.model.layout.offsets_from_end),
            **self._export_attributes,
            "input_scale": corpus.scale,
            **{name: value for best in self.best_models for name, value in best.attributes().items()},
        }

    def _arrays(self) -> dict[str, Array]:
        setup = self._simulation.setup
        mean, deviation = setup.federation.standardization
        return {
            **{path: values for best in self.best_models for path, values in best.arrays().items()},
            **self._simulation.state.to_arrays(setup.model),
            "input_mean": mean,
            "input_deviation": deviation,
            **self._export_arrays,
            **setup.federation.used_samples(),
        }
