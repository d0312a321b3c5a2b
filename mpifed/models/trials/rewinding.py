"""Taking a module back to where it was before a trial."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from torch import nn

from mpifed.models.model import Model
from mpifed.models.state.frozen import FrozenCopies
from mpifed.models.state.plain_attributes import SavedAttributes, save_attributes
from mpifed.models.state.state_dicts import reloadable_state_dict
from mpifed.models.trials.locations import find_locations


class AttributesAsBuilt:
    """The plain attributes of a module and of its loss, from before the first forward pass."""

    def __init__(self, module: nn.Module, loss: object) -> None:
        self._module = module
        self._loss = loss
        self._shapes = _tensor_shapes(module)
        self._saved = save_attributes(module, loss)

    def if_restorable(self) -> SavedAttributes | None:
        """Return them, unless the module has since made layers or shaped lazy ones, and so cannot go back."""
        return self._saved if _tensor_shapes(self._module) == self._shapes else None

    def take_in_extra_state(self) -> None:
        """Take in the attributes that loading a state dict has set, but none that a forward pass has."""
        if not self.if_restorable():
            return
        current = save_attributes(self._module, self._loss)
        state_dict = reloadable_state_dict(self._module)
        self._saved.restore()
        self._module.load_state_dict(state_dict)
        self._saved = save_attributes(self._module, self._loss)
        current.restore()


class Rewinder:
    """Gives a model's buffers and frozen parameters their starting values again, and notes which had left them."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._starting_buffers = model.read_buffers()
        self.frozen = FrozenCopies(model.module)
        self.changed_buffers: set[str] = set()

    def rewind(self) -> None:
        layout = self._model.layout
        slots_by_vector = (layout.float_buffers, layout.integer_buffers)
        for slots, start, now in zip(slots_by_vector, self._starting_buffers, self._model.read_buffers(), strict=True):
            self.changed_buffers.update(slot.name for slot in slots if not slot.of(start).equal(slot.of(now)))
        self._model.load_buffers(self._starting_buffers)
        self.frozen.restore()


@contextmanager
def undoing_writes(module: nn.Module) -> Iterator[None]:
    """Afterwards, undo what forward passes have written into any tensor, the trainable parameters included."""
    frozen = FrozenCopies(module)
    trainable = [(name, parameter) for name, parameter in module.named_parameters() if parameter.requires_grad]
    copies = {
        name: tensor.detach().clone()
        for name, tensor in chain(trainable, module.named_buffers())
        if not nn.parameter.is_lazy(tensor)
    }
    yield
    frozen.restore()
    frozen.check_uncopied()
    for name, tensor in chain(module.named_parameters(), module.named_buffers()):
        if name in copies and copies[name].shape == tensor.shape:
            tensor.data = copies[name]


def outline(module: nn.Module, loss: object) -> object:
    """Return what `undoing_writes` does not put back: which tensors there are, their shapes, and plain attributes."""
    contents = {path: location.content for path, location in find_locations(module, loss).items()}
    return _tensor_shapes(module), contents


def _tensor_shapes(module: nn.Module) -> dict[str, object]:
    tensors = chain(module.named_parameters(), module.named_buffers())
    return {name: None if nn.parameter.is_lazy(tensor) else tensor.shape for name, tensor in tensors}
