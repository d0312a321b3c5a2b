"""Refusing an algorithm that carries numbers of its clients past privacy's noise.

Epsilon counts on each client reaching the model through its own clipped update alone. But one Python object plays the
server and all of a rank's clients, so what `train` notes in an attribute or a variable could reach it by another way.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from torch import nn

from mpifed.algorithms.base import Algorithm, overrides
from mpifed.algorithms.users.replaying import Call, differ, replay
from mpifed.errors import BadInput, abridged
from mpifed.user_code import attributes
from mpifed.user_code.class_state import names_read
from mpifed.user_code.copying import copy_of
from mpifed.user_code.shared_variables import replacing_shared_values, shared_values
from mpifed.user_code.watching import SpotChecks

_SERVER_METHODS = ("server_step", "finish")
_ATTRIBUTE = "self."


class LeakGuard:
    """Finds the clients' notes, which are whatever changes between two of the server's steps, and who uses them.

    What the server's step itself keeps follows from the noisy updates, and may be used anywhere.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._class = type(algorithm)
        self.watches_server_step = any(overrides(algorithm, method) for method in _SERVER_METHODS)
        self._read_by_server = names_read(self._class, _SERVER_METHODS)
        self._read_by_training = names_read(self._class, ("train",))

        self._as_built: dict[str, object] = {}
        for name, value in self._values().items():
            if name in self._read_by_training:
                self._as_built[name] = _copy_if_possible(value)
        self._after_last_step = self._snapshot()
        self._notes: set[str] = set()
        self._spot_checks = SpotChecks()

    @contextmanager
    def around_server_step(self, method: str) -> Iterator[None]:
        """Refuse the step that is taken within this, if its code reads a note. Other ranks may hold no note."""
        if not self.watches_server_step:
            yield
            return
        notes = self._notes_among(self._read_by_server)
        if notes:
            raise self._refusal(method, notes, "Work from the update alone, and report numbers in Update.records")
        yield
        self._after_last_step = self._snapshot()

    def check_training(self, call: Call) -> None:
        """If a check is due, refuse notes that change a client's update. A cache does not. `call` trains a client."""
        if not self._spot_checks.is_due("train"):
            return
        notes = self._notes_among(self._read_by_training)
        if not notes:
            return
        with_notes = replay(call, copy_of(self._algorithm))
        if differ(with_notes, self._replay_without(notes, call), tolerance=0):
            raise self._refusal("train", notes, "Keep what is a client's own in client_state")

    def _replay_without(self, notes: list[str], call: Call) -> object:
        """Return the result of the call on a copy of the algorithm, with the notes as they were at first."""
        twin = copy_of(self._algorithm)
        shared: dict[str, object] = {}
        for name in notes:
            holder = vars(twin) if name.startswith(_ATTRIBUTE) else shared
            key = name.removeprefix(_ATTRIBUTE)
            holder.pop(key, None)
            if name in self._as_built:
                holder[key] = _copy_if_possible(self._as_built[name])
        with replacing_shared_values(self._class, shared):
            return replay(call, twin)

    def _notes_among(self, names: frozenset[str]) -> list[str]:
        self._notes.update(attributes.changed(self._after_last_step, self._snapshot()))
        return sorted(self._notes & names)

    def _values(self) -> dict[str, object]:
        """Return the attributes and the shared variables that training or the server's step reads."""
        own = {_ATTRIBUTE + name: value for name, value in vars(self._algorithm).items()}
        read = self._read_by_server | self._read_by_training
        return {name: value for name, value in (shared_values(self._class) | own).items() if name in read}

    def _snapshot(self) -> attributes.Snapshot:
        return {
            name: attributes.content(value.state_dict() if isinstance(value, nn.Module) else value)
            for name, value in self._values().items()
        }

    def _refusal(self, method: str, notes: list[str], cure: str) -> BadInput:
        return BadInput(
            f"{self._class.__name__}.{method} depends on {abridged(notes)}, which changes as clients train and gets "
            f"no noise, so no epsilon would hold. {cure}, or set privacy.noise_multiplier = 0 to only clip."
        )


def _copy_if_possible(value: object) -> object:
    with suppress(Exception):
        return copy.deepcopy(value)
    return value
