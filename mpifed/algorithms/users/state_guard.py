"""Refusing an algorithm whose results depend on state that no other rank and no checkpoint holds."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from mpifed.algorithms.base import Algorithm, Cohort
from mpifed.algorithms.users.replaying import Call, differ, replay
from mpifed.errors import BadInput, abridged
from mpifed.user_code import attributes
from mpifed.user_code.class_state import iterators_read, without_logs
from mpifed.user_code.copying import copy_of
from mpifed.user_code.shared_variables import SharedVariables
from mpifed.user_code.watching import HELD_NOWHERE_ELSE, AttributeWatch, SpotChecks

log = logging.getLogger(__name__)

_METHODS_ON_BLOCKS = ("train", "receive", "personalize")


class StateGuard:
    """Watches an algorithm's attributes, and its class's and module's variables, during some of its calls.

    An attribute lasts for one launch on one rank. On several ranks, or after a resume, it may only be a cache or a log.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._name = type(algorithm).__name__
        self._as_built = copy_of(algorithm)
        """The algorithm as another rank, or a resumed run, gets it."""
        self.cohort: Cohort | None = None
        """The latest that `coefficients` got. Each replay starts with it."""
        self._spot_checks = SpotChecks()
        self._changed_attributes: set[str] = set()
        self._warnings: set[str] = set()
        self._ranks = 1
        self._is_resumed = False
        self._deferred_refusal: BadInput | None = None

    def begin_launch(self, ranks: int, is_resumed: bool) -> None:
        self._ranks = ranks
        self._is_resumed = is_resumed
        # Setting up has used up the first checks of these two.
        self._spot_checks.restart("coefficients")
        self._spot_checks.restart("personalize")

    def raise_deferred_refusal(self) -> None:
        if self._deferred_refusal:
            raise self._deferred_refusal

    @contextmanager
    def watching(self, method: str, call: Call) -> Iterator[None]:
        """Watch the call of `method` that is made within this, if a check is due. `call` repeats it on a copy."""
        if not self._spot_checks.is_due(method):
            yield
            return
        watch = AttributeWatch(self._algorithm)
        variables_before = SharedVariables(type(self._algorithm)).snapshot()
        yield
        if iterators := iterators_read(self._algorithm):
            self._refuse(method, iterators)

        changed_variables = attributes.changed(variables_before, SharedVariables(type(self._algorithm)).snapshot())
        if changed_variables:
            self._check_shared_variables(method, call, changed_variables)

        changed_attributes = watch.changed()
        self._changed_attributes.update(changed_attributes)
        if self._changed_attributes and (self._ranks > 1 or self._is_resumed):
            self._check_attributes(method, call)
        elif changed_attributes:
            self._warn(method, changed_attributes)

    def _check_shared_variables(self, method: str, call: Call, names: list[str]) -> None:
        """Refuse them if two equal calls differ. No copy has its own, so the checks themselves would change them."""
        once = self._replay(call, self._algorithm)
        again = self._replay(call, self._algorithm)
        if differ(once, again):
            self._refuse(method, names)

    def _check_attributes(self, method: str, call: Call) -> None:
        """Refuse attributes that make the algorithm differ from a fresh one, now or perhaps later."""
        used = self._replay(call, self._algorithm)
        fresh = self._replay(call, self._as_built)
        only_fresh_fails = fresh is None and used is not None
        if only_fresh_fails or differ(used, fresh):
            self._refuse(method, sorted(self._changed_attributes))
            return
        # A counter may act only after many rounds, where no comparison would show it.
        counters = without_logs(type(self._algorithm), self._counters(call))
        if counters:
            self._refuse(method, counters)

    def _counters(self, call: Call) -> list[str]:
        """Return the attributes that keep changing when one call is repeated, as a cache does not."""
        twin = copy_of(self._algorithm)
        replay(call, twin, self.cohort)
        watch = AttributeWatch(twin)
        replay(call, twin, self.cohort)
        return watch.changed()

    def _replay(self, call: Call, algorithm: Algorithm) -> object:
        return replay(call, copy_of(algorithm), self.cohort)

    def _refuse(self, method: str, names: list[str]) -> None:
        self._deferred_refusal = BadInput(
            f"{self._name}.{method} depends on {abridged(names)}, which changes as the run goes on, and which "
            f"{HELD_NOWHERE_ELSE}. Keep it in client_state or server_state."
        )
        # Ranks can fail together only in the work on blocks, so a refusal elsewhere waits for the next training.
        if method in _METHODS_ON_BLOCKS or self._ranks == 1:
            raise self._deferred_refusal

    def _warn(self, method: str, names: list[str]) -> None:
        message = (
            f"{self._name}.{method} changes {abridged(names)}, which {HELD_NOWHERE_ELSE}. Unless it is only a cache, "
            "keep it in client_state or server_state, or the run cannot be resumed."
        )
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning(message)
