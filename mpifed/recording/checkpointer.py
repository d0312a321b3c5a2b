"""Keeping a run on disk. A round's rows are written before its checkpoint, so they always reach that far."""

import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from mpifed.models.state.state_dicts import describe_extras
from mpifed.ragged import Array
from mpifed.recording import client_files
from mpifed.recording.best import BestModel
from mpifed.recording.export_facts import describe_exports
from mpifed.recording.recorder import Recorder
from mpifed.resuming.fingerprints import Fingerprints
from mpifed.rounds.state import State
from mpifed.simulation import Simulation
from mpifed.storage.checkpoint import Checkpoint, write_checkpoint
from mpifed.storage.folder import CHECKPOINT, PREVIOUS_CHECKPOINT, RunFolder


class Checkpointer:
    """All ranks make it, and call its methods, together. With `saved`, it puts the simulation where that left off."""

    def __init__(
        self,
        simulation: Simulation,
        folder: RunFolder,
        recorder: Recorder,
        fingerprints: Fingerprints,
        saved: Checkpoint | None,
    ) -> None:
        self._simulation, self._world, self._folder, self._recorder = (simulation, simulation.world, folder, recorder)
        self._fingerprints, self._settings = fingerprints, simulation.setup.experiment.run
        self._client_files = client_files.ClientFiles(simulation.clients, folder, self._world)
        self.best = BestModel(simulation.setup, saved)
        if saved:
            simulation.state = State.from_checkpoint(saved, simulation.setup)
            self._client_files.restore(saved)
        # A damaged checkpoint must not push aside the spare that the run resumed from.
        is_sound = saved and saved.path.name == CHECKPOINT
        self._saved = (saved.round, saved.attributes.get("best_round", -1)) if saved and is_sound else None
        self._saved_parts = saved.attributes.get("parts", "") if saved else ""
        self._saved_at, self._votes, self.saving_seconds = time.monotonic(), np.zeros(2, np.int64), 0.0
        self._export_attributes, self._export_arrays = describe_exports(simulation.setup)

    def on_root(self, action: Callable[[], object]) -> None:
        with self._world.together(), self._folder.reporting_faults():
            if self._world.rank == 0:
                action()

    def votes(self) -> Array:
        """For a checkpoint and for writing the trace, by this rank's clock. The round adds them up."""
        self._votes[:] = time.monotonic() - self._saved_at >= self._settings.checkpoint_seconds, self._recorder.is_due
        return self._votes

    def keep_up(self, before_writing: Callable[[], None]) -> None:
        """After each round: write whatever some rank has voted for."""
        (for_checkpoint, for_trace), every = self._votes.tolist(), self._settings.checkpoint_rounds
        if for_checkpoint or (every and self._simulation.state.clock.round % every == 0):
            before_writing()
            self.save()
        elif for_trace:
            before_writing()
            self._start_writing()

    def save(self) -> None:
        started, now = time.monotonic(), (self._simulation.state.clock.round, self.best.round)
        self._start_writing()
        if now == self._saved:
            self.on_root(self._recorder.finish_writing)
        else:
            listing = self._client_files.save(now[0])
            self.on_root(lambda: self._write_checkpoint(listing))
        self._saved, self._saved_at = now, time.monotonic()
        self.saving_seconds = self._saved_at - started

    def close(self, status: str, reason: str) -> None:
        self._start_writing(status, reason)
        self.on_root(self._recorder.finish_writing)

    def _start_writing(self, status: str = "running", reason: str = "") -> None:
        timings = self._recorder.collect_timings()
        self.on_root(lambda: self._recorder.start_writing(timings, status, reason))

    def _write_checkpoint(self, listing: client_files.ClientEntries) -> None:
        attributes, arrays = self._attributes() | listing.attributes, self._arrays() | listing.arrays
        write_checkpoint(draft := self._folder.draft(), attributes, arrays, listing.rows)
        self._recorder.finish_writing()
        self._folder.publish(draft, CHECKPOINT, PREVIOUS_CHECKPOINT if self._saved else None)
        before, self._saved_parts = self._saved_parts, listing.attributes.get("parts", "")
        self._folder.remove_parts(client_files.PATTERN, but=(before, self._saved_parts))

    def _attributes(self) -> dict[str, Any]:
        setup, clock = self._simulation.setup, self._simulation.state.clock
        corpus = setup.federation.corpus
        samples = {"task": corpus.task, "outputs": corpus.outputs, "shapes": corpus.shapes}
        return {
            "round": clock.round,
            "sim_time": clock.time,
            "config": setup.experiment.as_json(),
            "fingerprints": json.dumps(self._fingerprints.inputs),
            "sources": json.dumps(self._fingerprints.sources),
            "module": describe_extras(setup.model.module),
            "labels": json.dumps(corpus.classes),
            "encoding": json.dumps(corpus.encoding),
            "samples": json.dumps(samples | {"digests": setup.federation.sample_digests()}),
            "places": json.dumps(setup.model.layout.offsets_from_end),
            **self._export_attributes,
            "input_scale": corpus.scale,
            **self.best.attributes(),
        }

    def _arrays(self) -> dict[str, Array]:
        setup = self._simulation.setup
        mean, deviation = setup.federation.standardization
        constants = {"input_mean": mean, "input_deviation": deviation, **self._export_arrays}
        constants |= setup.federation.used_samples()
        return self.best.arrays() | self._simulation.state.to_arrays(setup.model) | constants
