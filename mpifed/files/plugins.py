"""A user's compressor, rule or selector. Its mistakes get a message, and its draws are keyed."""

import logging
from collections.abc import Mapping
from typing import Any

from mpifed import attributes
from mpifed.errors import BadInput, abridged, blamed_on
from mpifed.files.references import resolve
from mpifed.randomness import seed_globals

log = logging.getLogger(__name__)


class Plugin:
    def __init__(self, section: str, factory: str, args: Mapping[str, Any], *methods: str) -> None:
        with blamed_on(f"{section}.factory failed", f"Fix {factory}, or {section}.args."):
            self._object = resolve(factory)(**args)
        self.name, self._calls, self._warned = type(self._object).__name__, 0, False
        if missing := [method for method in methods if not self.has(method)]:
            raise BadInput(f"{factory} made a {self.name}, which has no method {missing[0]}. Give it one.")

    def has(self, method: str) -> bool:
        return callable(getattr(self._object, method, None))

    def call(self, method: str, key: int, *arguments: Any) -> Any:
        self._calls += 1
        is_watched = self._calls.bit_count() == 1 and not self._warned  # ever more rarely, so that it costs nothing
        before = attributes.snapshot(self._object, "self.") if is_watched else None
        seed_globals(key)
        with blamed_on(f"{self.name}.{method} failed", "Fix it."):
            result = getattr(self._object, method)(*arguments)
        if before is not None and (names := attributes.changed(before, attributes.snapshot(self._object, "self."))):
            self._warned = True
            log.warning(
                f"{self.name}.{method} changes {abridged(names)}, which each rank has for itself and no checkpoint "
                "holds. Unless it is only a cache, the results depend on the number of ranks and on resuming."
            )
        return result
