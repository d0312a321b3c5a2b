"""A user's compressor, rule or selector. Its mistakes get a message, and its draws are keyed."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from mpifed.errors import BadInput, abridged, blamed_on
from mpifed.randomness import seed_globals
from mpifed.user_code import attributes
from mpifed.user_code.references import resolve
from mpifed.user_code.state_of_classes import those_read

_CALLS_ALL_WATCHED = 8


class Plugin:
    def __init__(self, section: str, factory: str, args: Mapping[str, Any], *methods: str) -> None:
        with blamed_on(f"{section}.factory failed", f"Fix {factory}, or {section}.args."):
            self._object = resolve(factory)(**args)
        self.name = type(self._object).__name__
        self._calls: Counter[str] = Counter()
        if missing := [method for method in methods if not self.has(method)]:
            raise BadInput(f"{factory} made a {self.name}, which has no method {missing[0]}. Give it one.")

    def has(self, method: str) -> bool:
        return callable(getattr(self._object, method, None))

    def prepare(self, *arguments: Any) -> None:
        """Call the object's `prepare`, if it has one. Every rank does so at every start, so it may set attributes."""
        if self.has("prepare"):
            seed_globals(0)
            with blamed_on(f"{self.name}.prepare failed", "Fix it."):
                self._object.prepare(*arguments)

    def call(self, method: str, key: int, *arguments: Any) -> Any:
        self._calls[method] += 1
        count = self._calls[method]
        is_watched = count <= _CALLS_ALL_WATCHED or count.bit_count() == 1  # ever more rarely, so that it costs nothing
        before = attributes.snapshot(self._object, "self.") if is_watched else None
        seed_globals(key)
        with blamed_on(f"{self.name}.{method} failed", "Fix it."):
            result = getattr(self._object, method)(*arguments)
        if before is not None:
            self._refuse_state(method, before)
        return result

    def _refuse_state(self, method: str, before: attributes.Snapshot) -> None:
        """An attribute that is set once and then stays is a cache, and one that is never read is a log."""
        unset = attributes.content(None)
        changed = attributes.changed(before, attributes.snapshot(self._object, "self."))
        changed_again = [name for name in changed if before.get(name, unset) != unset]
        if names := those_read(type(self._object), changed_again):
            raise BadInput(
                f"{self.name}.{method} changes {abridged(names)}, which each rank has for itself and no checkpoint "
                "holds, so the results would depend on the number of ranks and on resuming. Keep a selector's state "
                "in `memory`, a compressor's with compression.error_feedback, and a cache with functools.cache."
            )
