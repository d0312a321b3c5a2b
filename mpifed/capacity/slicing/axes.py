"""The axes of a graph while they are being found: which are one, which stay whole, and which cannot be cut."""

from dataclasses import dataclass

from mpifed.capacity.cuts import Span, Stretch


@dataclass
class _FoundAxis:
    size: int
    layer: str
    """The layer whose outputs it is, for messages."""
    is_whole: bool
    obstacle: str = ""
    joined_to: int | None = None


class AxisFinder:
    """A union-find structure over axes. The first of a set stands for it."""

    def __init__(self) -> None:
        self._axes: list[_FoundAxis] = []

    def new(self, size: int, layer: str = "") -> Span:
        """Return the span of a layer's outputs or, without a layer, of values that stay whole."""
        self._axes.append(_FoundAxis(size, layer, is_whole=not layer))
        return (Stretch(len(self._axes) - 1),)

    def join(self, first: Span | None, second: Span | None) -> None:
        """Note that two dimensions must hold the same channels. None stands for one that stays whole."""
        if first is None or second is None:
            self.keep_whole(first or second or ())
        elif self._pattern(first) != self._pattern(second):
            self.obstruct(first + second, "they meet channels that are laid out in another way")
        else:
            for one, other in zip(first, second, strict=True):
                self._unite(*sorted((self._root(one.axis), self._root(other.axis))))

    def keep_whole(self, span: Span) -> None:
        for stretch in span:
            self._axes[self._root(stretch.axis)].is_whole = True

    def obstruct(self, span: Span, reason: str) -> None:
        """Note why these channels cannot be cut. That is no fault if they turn out to stay whole anyway."""
        for stretch in span:
            axis = self._axes[self._root(stretch.axis)]
            axis.obstacle = axis.obstacle or reason

    def first_obstacle(self) -> str | None:
        """Return the end of a sentence that says why a hidden axis cannot be cut, if one cannot."""
        for number in self._roots(whole=False):
            axis = self._axes[number]
            if axis.obstacle:
                return f"the channels of its layer {axis.layer} cannot be cut: {axis.obstacle}"
        return None

    def numbered(self) -> tuple[tuple[int, ...], int, list[int]]:
        """Return the sizes of the final axes with the hidden ones first, their count, and each axis's final number."""
        hidden = self._roots(whole=False)
        roots = hidden + self._roots(whole=True)
        numbers = {root: number for number, root in enumerate(roots)}
        sizes = tuple(self._axes[root].size for root in roots)
        return sizes, len(hidden), [numbers[self._root(axis)] for axis in range(len(self._axes))]

    def _roots(self, whole: bool) -> list[int]:
        return [number for number, axis in enumerate(self._axes) if axis.joined_to is None and axis.is_whole == whole]

    def _root(self, number: int) -> int:
        while (parent := self._axes[number].joined_to) is not None:
            number = parent
        return number

    def _unite(self, earlier: int, later: int) -> None:
        if earlier == later:
            return
        kept = self._axes[earlier]
        joining = self._axes[later]
        joining.joined_to = earlier
        kept.is_whole |= joining.is_whole
        kept.obstacle = kept.obstacle or joining.obstacle

    def _pattern(self, span: Span) -> list[tuple[int, int]]:
        return [(self._axes[axis].size, repeat) for axis, repeat in span]
