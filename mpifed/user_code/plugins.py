"""Calling a user's compressor, rule, selector or policy. Its mistakes get a message, and its random draws are keyed."""

import copy
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

import numpy as np

from mpifed.errors import BadInput, abridged, blamed_on
from mpifed.randomness import seed_globals
from mpifed.user_code import attributes
from mpifed.user_code.class_state import iterators_read, without_logs
from mpifed.user_code.copying import SavedObject
from mpifed.user_code.references import blamed_on_factory, resolve
from mpifed.user_code.watching import HELD_NOWHERE_ELSE, AttributeWatch, SpotChecks

_CALLS_ALL_WATCHED = 8


class Instrument(ABC):
    """An argument through which a call acts, in place of returning. Its deep copy is one that is not yet used."""

    __slots__ = ()

    @abstractmethod
    def _outcome(self) -> object:
        """Return all that the call has done through it."""


class Plugin:
    """The object that a section's `factory` makes from its `args`. It must have the `methods` that are named.

    Another rank, or a resumed run, has a fresh object. So where this one has kept anything that it reads, a call is
    repeated on a fresh copy, and both must give the same. The first of the `methods` is the one that opens a round.
    """

    def __init__(self, section: str, factory: str, args: Mapping[str, Any], *methods: str) -> None:
        with blamed_on_factory(section, factory):
            self._object = resolve(factory)(**args)
        self.name = type(self._object).__name__
        for method in methods:
            if not self.has(method):
                raise BadInput(f"{factory} made a {self.name}, which has no method {method}. Give it one.")
        self._opening_method = methods[0]
        self._start_watching()

    def _start_watching(self) -> None:
        self._fresh = SavedObject(self._object)
        self._fresh_in_round = self._fresh
        """A fresh object after the opening method, which may leave notes for the others."""
        self._spot_checks = SpotChecks(all_up_to=_CALLS_ALL_WATCHED)
        self._checks_every_call = False

    def has(self, method: str) -> bool:
        return callable(getattr(self._object, method, None))

    def set_up(self, method: str, *arguments: Any) -> Any:
        """Call a method that every rank calls alike at every start, and that may therefore set attributes."""
        result = self._call_seeded(self._object, method, 0, arguments)
        self._start_watching()
        return result

    @contextmanager
    def rehearsing(self) -> Iterator[None]:
        """Within this, calls go to a fresh copy, so that the object keeps nothing from them."""
        with self._fresh.revived() as twin:
            original = self._object
            self._object = twin
            try:
                yield
            finally:
                self._object = original
        self._start_watching()

    def call(self, method: str, key: int, *arguments: Any) -> Any:
        """Call a method with the global generators seeded by `key`. Refuse it if it depends on earlier calls."""
        if not (self._spot_checks.is_due(method) or self._checks_every_call):
            return self._call_seeded(self._object, method, key, arguments)

        is_opening = method == self._opening_method
        fresh = self._fresh if is_opening else self._fresh_in_round
        kept = fresh.differences(self._object)
        unused_arguments = copy.deepcopy(arguments) if kept else ()
        result = self._call_watched(method, key, arguments)
        if not kept:
            if is_opening:
                self._fresh_in_round = SavedObject(self._object)
            return result

        with fresh.revived() as twin, redirect_stdout(io.StringIO()):
            if not self._gives(_outcome(result, arguments), twin, method, key, unused_arguments):
                raise self._refusal(method, "depends on", kept)
            after_call = SavedObject(twin)
        if is_opening:
            self._fresh_in_round = after_call
        # A cache is filled alike by any call. What is not may begin to matter between two spot checks.
        if after_call.differences(self._object):
            self._checks_every_call = True
        return result

    def _call_watched(self, method: str, key: int, arguments: Sequence[Any]) -> Any:
        """Make the call, and refuse what is state at first sight: an iterator, or a value that is written again."""
        watch = AttributeWatch(self._object)
        result = self._call_seeded(self._object, method, key, arguments)
        if iterators := iterators_read(self._object):
            raise self._refusal(method, "depends on", iterators)
        if overwritten := without_logs(type(self._object), watch.overwritten()):
            raise self._refusal(method, "changes", overwritten)
        return result

    def _gives(self, outcome: object, twin: object, method: str, key: int, arguments: Sequence[Any]) -> bool:
        try:
            return _outcome(self._call_seeded(twin, method, key, arguments), arguments) == outcome
        except BadInput:
            return False

    def _call_seeded(self, target: object, method: str, key: int, arguments: Sequence[Any]) -> Any:
        seed_globals(key)
        with blamed_on(f"{self.name}.{method} failed", "Fix it."):
            return getattr(target, method)(*arguments)

    def _refusal(self, method: str, verb: str, names: list[str]) -> BadInput:
        return BadInput(
            f"{self.name}.{method} {verb} {abridged(names)}, which {HELD_NOWHERE_ELSE}, so the results would "
            "depend on the number of ranks and on resuming. Keep a cohort's state in `memory`, a compressor's "
            "with compression.error_feedback, and a cache with functools.cache."
        )


def _outcome(result: object, arguments: Sequence[Any]) -> object:
    """Return what a call has returned and done to an instrument or to `memory`, in a form that compares."""
    with suppress(Exception):
        numbers = np.asarray(result)
        if numbers.dtype.kind in "fiub":
            result = numbers
    dicts = [argument for argument in arguments if isinstance(argument, dict)]
    deeds = [argument._outcome() for argument in arguments if isinstance(argument, Instrument)]
    return attributes.content([result, *dicts, *deeds])
