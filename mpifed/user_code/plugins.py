"""Calling a user's compressor, rule or selector. Its mistakes get a message, and its random draws are keyed."""

from collections.abc import Mapping
from typing import Any

from mpifed.errors import BadInput, abridged, blamed_on
from mpifed.randomness import seed_globals
from mpifed.user_code.class_state import without_logs
from mpifed.user_code.references import blamed_on_factory, resolve
from mpifed.user_code.watching import HELD_NOWHERE_ELSE, AttributeWatch, SpotChecks

_CALLS_ALL_WATCHED = 8


class Plugin:
    """The object that a section's `factory` makes from its `args`. It must have the `methods` that are named."""

    def __init__(self, section: str, factory: str, args: Mapping[str, Any], *methods: str) -> None:
        with blamed_on_factory(section, factory):
            self._object = resolve(factory)(**args)
        self.name = type(self._object).__name__
        self._spot_checks = SpotChecks(all_up_to=_CALLS_ALL_WATCHED)
        for method in methods:
            if not self.has(method):
                raise BadInput(f"{factory} made a {self.name}, which has no method {method}. Give it one.")

    def has(self, method: str) -> bool:
        return callable(getattr(self._object, method, None))

    def prepare(self, *arguments: Any) -> None:
        """Call the object's `prepare`, if it has one. Every rank does so at every start, so it may set attributes."""
        if self.has("prepare"):
            self._call_seeded("prepare", 0, arguments)

    def call(self, method: str, key: int, *arguments: Any) -> Any:
        """Call a method with the global generators seeded by `key`. Refuse it if it keeps state in an attribute."""
        if not self._spot_checks.is_due(method):
            return self._call_seeded(method, key, arguments)
        watch = AttributeWatch(self._object)
        result = self._call_seeded(method, key, arguments)
        state = without_logs(type(self._object), watch.overwritten())
        if state:
            raise BadInput(
                f"{self.name}.{method} changes {abridged(state)}, which {HELD_NOWHERE_ELSE}, so the results would "
                "depend on the number of ranks and on resuming. Keep a selector's state in `memory`, a compressor's "
                "with compression.error_feedback, and a cache with functools.cache."
            )
        return result

    def _call_seeded(self, method: str, key: int, arguments: tuple[Any, ...]) -> Any:
        seed_globals(key)
        with blamed_on(f"{self.name}.{method} failed", "Fix it."):
            return getattr(self._object, method)(*arguments)
