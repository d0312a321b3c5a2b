"""Keeping a run on disk. A trace is published before each checkpoint, so it always reaches that far."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mpifed.launch.fingerprints import Fingerprints
from mpifed.launch.recorder import Recorder
from mpifed.models.huggingface import describe_adapter
from mpifed.models.state_dicts import describe_extras
from mpifed.ragged import Array
from mpifed.rounds.state import State
from mpifed.simulation import Simulation
from mpifed.storage.checkpoint import Checkpoint, write_checkpoint
from mpifed.storage.folder import CHECKPOINT, PREVIOUS_CHECKPOINT, RunFolder

_PUBLICATION_SPACING = 100
"""Times as long as the last publication took, which bounds their share of the run."""
_SHORTEST_SPACING_SECONDS = 1.0


def restore(simulation: Simulation, checkpoint: Checkpoint) -> None:
    simulation.state = State.from_checkpoint(checkpoint, simulation.problem)
    simulation.clients.restore(checkpoint.client_state() if simulation.world.rank == 0 else iter(()))


class Archive:
    """All ranks call its methods together."""

    def __init__(
        self,
        simulation: Simulation,
        folder: RunFolder,
        recorder: Recorder,
        fingerprints: Fingerprints,
        saved: Checkpoint | None,
    ) -> None:
        self._simulation, self._world, self._folder, self._recorder = (simulation, simulation.world, folder, recorder)
        self._fingerprints, self._settings = fingerprints, simulation.problem.experiment.run
        # A damaged checkpoint must not push aside the spare that the run resumed from.
        self._saved_round = saved.round if saved and saved.path.name == CHECKPOINT else None
        self._saved_at, self._publish_at = time.monotonic(), 0.0
        self.saving_seconds = 0.0
        self._adapter, self._adapter_constants = describe_adapter(simulation.problem.model)

    def on_root(self, action: Callable[[], object]) -> None:
        with self._world.together(), self._folder.reporting_faults():
            if self._world.rank == 0:
                action()

    def keep_up(self, before_writing: Callable[[], None]) -> None:
        """After each round: write whatever has become due, by rank 0's clock."""
        now, settings = time.monotonic(), self._settings
        due = np.array(
            [now - self._saved_at >= settings.checkpoint_seconds, now >= self._publish_at, self._recorder.is_full]
        )
        due = due.astype(np.int64) * (self._world.rank == 0)
        self._world.reduce(due)
        checkpoint_due, publication_due, is_full = due.tolist()
        if settings.checkpoint_rounds and self._simulation.state.clock.round % settings.checkpoint_rounds == 0:
            checkpoint_due = True
        if checkpoint_due or publication_due or is_full:
            before_writing()
        if checkpoint_due:
            self.save()
        elif publication_due or is_full:
            self._write_trace("running", publish=publication_due)

    def save(self) -> None:
        started = time.monotonic()
        self._write_trace("running")
        if self._saved_round != self._simulation.state.clock.round:
            self._write_checkpoint()
        self._saved_at = time.monotonic()
        self.saving_seconds = self._saved_at - started

    def close(self, status: str, reason: str) -> None:
        self._write_trace(status, reason)

    def _write_trace(self, status: str, reason: str = "", publish: bool = True) -> None:
        started, timings = time.monotonic(), self._recorder.collect_timings()

        def write() -> None:
            self._recorder.write(timings, status, reason)
            if publish:
                self._recorder.publish(last=status != "running")

        self.on_root(write)
        if publish:
            now = time.monotonic()
            self._publish_at = now + max(_PUBLICATION_SPACING * (now - started), _SHORTEST_SPACING_SECONDS)

    def _write_checkpoint(self) -> None:
        with (
            self._world.together(),
            self._folder.reporting_faults(),
            _drained(self._simulation.clients.stored()) as client_state,
        ):
            if self._world.rank == 0:
                write_checkpoint(draft := self._folder.draft(), self._attributes(), self._arrays(), client_state)
                self._folder.publish(draft, CHECKPOINT, None if self._saved_round is None else PREVIOUS_CHECKPOINT)
        self._saved_round = self._simulation.state.clock.round

    def _attributes(self) -> dict[str, Any]:
        problem, clock = self._simulation.problem, self._simulation.state.clock
        return {
            "round": clock.round,
            "sim_time": clock.time,
            "config": problem.experiment.as_json(),
            "fingerprints": json.dumps(self._fingerprints.inputs),
            "sources": json.dumps(self._fingerprints.sources),
            "module": describe_extras(problem.model.module),
            "labels": json.dumps(problem.federation.corpus.classes),
            "encoding": json.dumps(problem.federation.corpus.encoding),
            "places": json.dumps(problem.model.layout.places),
            "adapter": json.dumps(self._adapter),
            "input_scale": problem.federation.corpus.scale,
        }

    def _arrays(self) -> dict[str, Array]:
        problem = self._simulation.problem
        mean, deviation = problem.federation.standardization
        constants = {"input_mean": mean, "input_deviation": deviation, **self._adapter_constants}
        return self._simulation.state.to_arrays(problem.model) | constants


@contextmanager
def _drained(parts: Iterator[Any]) -> Iterator[Iterator[Any]]:
    """Every rank must go through all parts, even if rank 0 can no longer write them."""
    try:
        yield parts
    finally:
        for _ in parts:
            pass
