"""Finding out what a module keeps from one batch to the next, and where."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from mpifed import attributes
from mpifed.data.federation import Federation
from mpifed.errors import BadInput, abridged
from mpifed.models.frozen import FrozenCopies
from mpifed.models.model import Buffers, Model
from mpifed.models.plain_state import PlainState
from mpifed.models.trial import evaluation_pass, first_rows, training_pass, try_training
from mpifed.ragged import Array

_MOST_SAMPLES = 16
_BEYOND_ROUNDING = 1e-5
_EARLIER_SEED = 1
"""Earlier batches draw other numbers than those compared, so that a draw that is kept shows."""


class Untouched:
    """The plain attributes of a module and of its loss, from before the first forward pass."""

    def __init__(self, module: nn.Module, loss: object) -> None:
        self._module = module
        self._loss = loss
        self._tensors = _shapes(module)
        self._state = PlainState([*module.modules(), loss])

    def take_extra_state(self) -> None:
        """Start from the module as it is now, since loading a state dict may set attributes."""
        self._state = PlainState([*self._module.modules(), self._loss])

    def if_still_valid(self) -> PlainState | None:
        """A module that has made layers or shaped lazy ones since then cannot go back."""
        return self._state if _shapes(self._module) == self._tensors else None


@contextmanager
def learning_nothing(module: nn.Module) -> Iterator[None]:
    """Undo what a forward pass writes into the module. Under privacy, no sample may shape the starting model."""
    frozen = FrozenCopies(module)
    trainable = (pair for pair in module.named_parameters() if pair[1].requires_grad)
    copies = {
        name: tensor.detach().clone()
        for name, tensor in chain(trainable, module.named_buffers())
        if not nn.parameter.is_lazy(tensor)
    }
    yield
    frozen.put_back()
    frozen.check_the_others()
    for name, tensor in chain(module.named_parameters(), module.named_buffers()):
        if name in copies and copies[name].shape == tensor.shape:
            tensor.data = copies[name]


def tried(model: Model, federation: Federation, untouched: Untouched, is_users: bool) -> Model:
    """Try the model in training, and return it with what that has shown of its state."""
    trial = _StateTrial(model, federation)
    model.module.train()  # which may itself set attributes
    before = _attributes(model)
    try_training(model, federation)
    trial.put_back()
    if is_users or (model.may_keep_state and _attributes(model) != before):
        trial.rehearse(untouched.if_still_valid())
    trial.frozen.check_the_others()
    changing = frozenset(trial.changing | trial.frozen.changed)
    return replace(model, changing=changing, unsaved=frozenset(trial.unsaved))


class _StateTrial:
    def __init__(self, model: Model, federation: Federation) -> None:
        self._model = model
        self._federation = federation
        self._buffers = model.read_buffers()
        self.frozen = FrozenCopies(model.module)
        self.changing: set[str] = set()
        self.unsaved: set[str] = set()

    def put_back(self) -> None:
        """Note the buffers and frozen parameters that have changed, and give them their starting values again."""
        self.changing |= self._differing(self._model.read_buffers())
        self._model.load_buffers(self._buffers)
        self.frozen.put_back()

    def rehearse(self, untouched: PlainState | None) -> None:
        """Refuse a model whose results depend on earlier batches by way of anything but parameters and buffers."""
        model = self._model
        tried_once = PlainState([*model.module.modules(), model.task.loss])
        fresh = untouched or tried_once
        start = model.weights().parameters
        # Away from the start, a moving average of the weights moves, and a gate that starts at zero is open.
        moved = start * 1.01 + 0.001
        others = self._other_rows()

        fresh.restore()
        first = self._results(moved)
        fresh.restore()
        self._train(moved, others, _EARLIER_SEED)
        self._train(moved, others, _EARLIER_SEED)
        self._evaluate(moved, others, _EARLIER_SEED)
        later = self._results(moved)
        resting = fresh
        if not _agree(first, later):
            # What is set up once, by any batch alike, is no state. It must then stay set up.
            resting = tried_once
            fresh.restore()
            self._train(moved, first_rows(self._federation), _EARLIER_SEED)
            if not _agree(self._results(moved), later):
                fresh.restore()
                raise _hidden_state(self._attributes_that_change(moved, others))
        self._find_unsaved(moved, others)
        resting.restore()
        model.bind(start)

    def _attributes_that_change(self, parameters: Tensor, rows: Array) -> list[str]:
        names: set[str] = set()
        for is_training in (True, False):
            self._model.module.train(is_training)
            before = _attributes(self._model)
            (self._train if is_training else self._evaluate)(parameters, rows)
            names.update(attributes.changed(before, _attributes(self._model)))
        return sorted(names)

    def _other_rows(self) -> Array:
        rows = self._federation.train.rows
        count = min(max(self._model.batch_sizes.training), _MOST_SAMPLES)
        return np.asarray(rows[np.linspace(len(rows) - 1, 0, count).astype(int)])

    def _results(self, parameters: Tensor) -> list[Tensor]:
        rows = first_rows(self._federation)
        return [self._evaluate(parameters, rows), *self._train(parameters, rows)]

    def _train(self, parameters: Tensor, rows: Array, seed: int = 0) -> Sequence[Tensor]:
        self._model.bind(parameters.clone())
        results = training_pass(self._model, self._federation, rows, seed)
        self.put_back()
        return results

    def _evaluate(self, parameters: Tensor, rows: Array, seed: int = 0) -> Tensor:
        self._model.bind(parameters.clone())
        outputs = evaluation_pass(self._model, self._federation, rows, seed)
        self.put_back()
        return outputs

    def _find_unsaved(self, parameters: Tensor, rows: Array) -> None:
        """Evaluate with the trained value of each buffer that is not persistent."""
        model = self._model
        for name in sorted(self.changing - model.module.state_dict().keys()):
            usual = self._evaluate(parameters, rows)
            training_pass(model, self._federation, rows)
            trained = model.module.get_buffer(name).detach().clone()
            self.put_back()
            model.module.get_buffer(name).data = trained
            if not _agree([usual], [self._evaluate(parameters, rows)]):
                self.unsaved.add(name)

    def _differing(self, buffers: Buffers) -> set[str]:
        layout = self._model.layout
        vectors = zip((layout.float_buffers, layout.integer_buffers), self._buffers, buffers, strict=True)
        return {
            slot.name for slots, before, now in vectors for slot in slots if not slot.of(before).equal(slot.of(now))
        }


def _agree(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> bool:
    for one, other in zip(ours, theirs, strict=True):
        scale = float(one.nan_to_num(0, 0, 0).abs().max())
        if not torch.allclose(one, other, rtol=0, atol=_BEYOND_ROUNDING * scale, equal_nan=True):
            return False
    return True


def _hidden_state(names: Sequence[str]) -> BadInput:
    holder = f"its {abridged(names, 5)}" if names else "a global variable or a generator of its own"
    return BadInput(
        f"The model's results depend on earlier batches, through {holder}. That would pass from client to client, "
        "and no checkpoint or export would hold it. Keep state in a buffer, with register_buffer, and draw from "
        "torch's global generator."
    )


def _attributes(model: Model) -> attributes.Snapshot:
    if not model.may_keep_state:
        return {}
    found = attributes.snapshot(model.task.loss, "loss.")
    for name, layer in model.module.named_modules():
        found |= attributes.snapshot(layer, name and f"{name}.")
    return found


def _shapes(module: nn.Module) -> dict[str, object]:
    tensors = chain(module.named_parameters(), module.named_buffers())
    return {name: None if nn.parameter.is_lazy(tensor) else tensor.shape for name, tensor in tensors}
