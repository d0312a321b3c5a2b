"""Noticing frozen parameters that a module changes itself, such as a codebook or a teacher's moving average."""

from collections.abc import Collection

from torch import Tensor, nn

from mpifed.errors import BadInput, abridged
from mpifed.user_code import attributes

_MOST_COPIED_BYTES = 2**28
_BYTES_READ_A_USE = 2**20


def frozen_parameters(module: nn.Module, but: Collection[str] = ()) -> dict[str, Tensor]:
    return {
        name: parameter
        for name, parameter in module.named_parameters()
        if not (parameter.requires_grad or nn.parameter.is_lazy(parameter) or name in but)
    }


def checksums(module: nn.Module, but: Collection[str] = ()) -> attributes.Snapshot:
    """Return a checksum of each frozen parameter, by name."""
    found = frozen_parameters(module, but)
    return {name: attributes.content(parameter) for name, parameter in found.items() if not parameter.is_meta}


class FrozenCopies:
    """Undoes what a trial does to frozen parameters. The smallest are copied, so that a large base is held once."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._copies: dict[str, Tensor] = {}
        self.changed: set[str] = set()
        room = _MOST_COPIED_BYTES
        for name, parameter in sorted(frozen_parameters(module).items(), key=lambda pair: pair[1].nbytes):
            room -= parameter.nbytes
            if room >= 0:
                self._copies[name] = parameter.detach().clone()
        self._others = checksums(module, but=self._copies)

    def put_back(self) -> None:
        parameters = dict(self._module.named_parameters())  # a scripted module has no get_parameter
        for name, copy in self._copies.items():
            parameter = parameters[name]
            if parameter.shape != copy.shape or not (parameter.equal(copy) or _same_bits(parameter, copy)):
                self.changed.add(name)
                parameter.data = copy.clone()

    def check_the_others(self) -> None:
        _refuse_changes(self._others, checksums(self._module, but=self._copies))


class FrozenWatch:
    """Refuses a change that the trial did not show. A large base is read at only some uses of the module."""

    def __init__(self, module: nn.Module, but: Collection[str]) -> None:
        self._module = module
        self._but = but
        self._bytes = sum(parameter.nbytes for parameter in frozen_parameters(module, but).values())
        self._expected: attributes.Snapshot | None = None
        self._uses = 0

    def start(self) -> None:
        if self._bytes and self._expected is None:
            self._expected = checksums(self._module, self._but)

    def forget(self) -> None:
        """Accept whatever the frozen parameters hold at the next start."""
        self._expected = None

    def check_if_due(self) -> None:
        self._uses += 1
        period = 1 + self._bytes // _BYTES_READ_A_USE
        if self._uses % period == 0 or self._uses.bit_count() == 1:
            self.check()

    def check(self) -> None:
        if self._expected is not None:
            _refuse_changes(self._expected, checksums(self._module, self._but))


def _same_bits(one: Tensor, other: Tensor) -> bool:
    return attributes.content(one) == attributes.content(other)  # NaN is equal to NaN here


def _refuse_changes(before: attributes.Snapshot, after: attributes.Snapshot) -> None:
    if names := attributes.changed(before, after):
        raise BadInput(
            f"The model changes its frozen parameter {abridged(names, 3)}, which would pass from client to client. "
            "Make it a buffer, with register_buffer."
        )
