"""Noticing frozen parameters that a module changes itself, such as a codebook or a teacher's moving average."""

from collections.abc import Collection

from torch import Tensor, nn

from mpifed.errors import BadInput, abridged
from mpifed.user_code import attributes

_MOST_COPIED_BYTES = 2**28
_BYTES_READ_A_USE = 2**20
"""What `FrozenGuard` may read for each use of the module, on average."""


def checksums(module: nn.Module, ignored: Collection[str] = ()) -> attributes.Snapshot:
    """Return a checksum of each frozen parameter, by name."""
    frozen = _frozen_parameters(module, ignored)
    return {name: attributes.content(parameter) for name, parameter in frozen.items() if not parameter.is_meta}


class FrozenCopies:
    """Undoes what a trial does to frozen parameters.

    Only the smallest are copied, so that a large base is held once. The others have checksums, and must not change.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._copies: dict[str, Tensor] = {}
        room = _MOST_COPIED_BYTES
        for name, parameter in sorted(_frozen_parameters(module).items(), key=lambda item: item[1].nbytes):
            room -= parameter.nbytes
            if room >= 0:
                self._copies[name] = parameter.detach().clone()
        self._uncopied = checksums(module, ignored=self._copies)
        self.changed: set[str] = set()
        """The parameters that `restore` has found changed."""

    def restore(self) -> None:
        """Give each copied parameter its first value again."""
        parameters = dict(self._module.named_parameters())  # a scripted module has no get_parameter
        for name, copy in self._copies.items():
            if not _are_identical(parameters[name], copy):
                self.changed.add(name)
                parameters[name].data = copy.clone()

    def check_uncopied(self) -> None:
        """Raise BadInput if a parameter that was too large to copy has changed."""
        _refuse_changes(self._uncopied, checksums(self._module, ignored=self._copies))


class FrozenGuard:
    """Refuses, during the run, a change to a frozen parameter that the trials did not show."""

    def __init__(self, module: nn.Module, ignored: Collection[str]) -> None:
        self._module = module
        self._ignored = ignored
        self._bytes = sum(parameter.nbytes for parameter in _frozen_parameters(module, ignored).values())
        self._expected: attributes.Snapshot | None = None
        self._uses = 0

    def arm(self) -> None:
        """Expect the frozen parameters to stay as they are now, unless the guard is armed already."""
        if self._bytes and self._expected is None:
            self._expected = checksums(self._module, self._ignored)

    def disarm(self) -> None:
        """Accept whatever the frozen parameters hold when the guard is next armed."""
        self._expected = None

    def check(self) -> None:
        if self._expected is not None:
            _refuse_changes(self._expected, checksums(self._module, self._ignored))

    def check_if_due(self) -> None:
        """Count a use of the module. A large base is read at only some uses, but always at the 1st, 2nd, 4th, ..."""
        self._uses += 1
        period = 1 + self._bytes // _BYTES_READ_A_USE
        if self._uses % period == 0 or self._uses.bit_count() == 1:
            self.check()


def _frozen_parameters(module: nn.Module, ignored: Collection[str] = ()) -> dict[str, Tensor]:
    return {
        name: parameter
        for name, parameter in module.named_parameters()
        if not (parameter.requires_grad or nn.parameter.is_lazy(parameter) or name in ignored)
    }


def _are_identical(one: Tensor, other: Tensor) -> bool:
    if one.shape != other.shape:
        return False
    # `equal` is the quicker, but only the checksums take NaN as equal to NaN.
    return one.equal(other) or attributes.content(one) == attributes.content(other)


def _refuse_changes(before: attributes.Snapshot, after: attributes.Snapshot) -> None:
    names = attributes.changed(before, after)
    if names:
        raise BadInput(
            f"The model changes its frozen parameter {abridged(names, 3)}, which would pass from client to client. "
            "Make it a buffer, with register_buffer."
        )
