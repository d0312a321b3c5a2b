"""What the guards of all users' parts share: when a call is checked, and which attributes it changes."""

from collections import Counter

from mpifed.user_code import attributes

HELD_NOWHERE_ELSE = "no other rank and no checkpoint holds"
"""Why a part may not depend on an attribute that changes, as messages put it."""


class SpotChecks:
    """Picks the 1st, 2nd, 4th, 8th call and so on for a check, so that checking costs nothing in the long run."""

    def __init__(self, all_up_to: int = 0) -> None:
        self._all_up_to = all_up_to
        self._calls: Counter[str] = Counter()

    def is_due(self, method: str) -> bool:
        """Count a call of the method, and return whether it is to be checked."""
        self._calls[method] += 1
        count = self._calls[method]
        return count <= self._all_up_to or count.bit_count() == 1

    def calls(self, method: str) -> int:
        return self._calls[method]

    def restart(self, method: str) -> None:
        del self._calls[method]


class AttributeWatch:
    """Tells which of an object's attributes have changed since the watch was made. It names them as `self.NAME`."""

    def __init__(self, owner: object) -> None:
        self._owner = owner
        self._before = attributes.snapshot(owner, "self.")

    def changed(self) -> list[str]:
        return attributes.changed(self._before, attributes.snapshot(self._owner, "self."))

    def overwritten(self) -> list[str]:
        """Return the changed attributes that had a value before. One that is set once, or a dict, may be a cache."""
        unset = attributes.content(None)
        members = getattr(self._owner, "__dict__", {})
        dicts = {f"self.{name}" for name, value in members.items() if isinstance(value, dict)}
        return [name for name in self.changed() if name not in dicts and self._before.get(name, unset) != unset]
