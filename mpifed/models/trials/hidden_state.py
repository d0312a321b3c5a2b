"""Finding out what a module keeps from one batch to the next, and where."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mpifed.data.federation import Federation
from mpifed.errors import BadInput, abridged
from mpifed.models.model import Buffers, Model
from mpifed.models.state.frozen import FrozenCopies
from mpifed.models.state.plain_attributes import PlainState, plain_state_of
from mpifed.models.state.state_dicts import own_state_dict
from mpifed.models.trials.locations import OF_THE_LOSS, Path, holding, places_of
from mpifed.models.trials.opaque import can_run_on, stand_in
from mpifed.models.trials.passes import evaluation_pass, first_rows, training_pass, try_training
from mpifed.models.trials.seed_dependence import Draws
from mpifed.ragged import Array
from mpifed.user_code import attributes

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
        self._state = plain_state_of(module, loss)

    def take_extra_state(self) -> None:
        """Take in the attributes that loading a state dict has set, but none that a forward pass has."""
        if self.if_still_valid():
            now, state = plain_state_of(self._module, self._loss), own_state_dict(self._module)
            self._state.restore()
            self._module.load_state_dict(state)
            self._state = plain_state_of(self._module, self._loss)
            now.restore()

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


def tried(model: Model, federation: Federation, untouched: Untouched, is_users: bool, draws: Draws) -> Model:
    """Try the model in training, and return it with what that has shown of its state."""
    trial = _StateTrial(model, federation)
    model.module.train()  # which may itself set attributes
    before = _attributes(model)
    try_training(model, federation)
    trial.put_back()
    if is_users or (model.may_keep_state and _attributes(model) != before):
        trial.rehearse(untouched.if_still_valid(), draws)
    trial.frozen.check_the_others()
    changing = frozenset(trial.changing | trial.frozen.changed)
    return replace(model, changing=changing, unsaved=frozenset(trial.unsaved), random_unsaved=frozenset(trial.drawn))


class _StateTrial:
    def __init__(self, model: Model, federation: Federation) -> None:
        self._model = model
        self._federation = federation
        self._buffers = model.read_buffers()
        self.frozen = FrozenCopies(model.module)
        self.changing: set[str] = set()
        self.unsaved: set[str] = set()
        self.drawn: set[str] = set()

    def put_back(self) -> None:
        """Note the buffers and frozen parameters that have changed, and give them their starting values again."""
        self.changing |= self._differing(self._model.read_buffers())
        self._model.load_buffers(self._buffers)
        self.frozen.put_back()

    def rehearse(self, untouched: PlainState | None, draws: Draws) -> None:
        """Refuse a model whose results depend on earlier batches by way of anything but parameters and buffers."""
        model = self._model
        tried_once = plain_state_of(model.module, model.task.loss)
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
            self._find_drawn_at_first_call(moved, fresh)
        self._find_unsaved(moved, others)
        resting.restore()
        self._refuse_running_values(moved, others)
        resting.restore()
        self._find_drawn_by_factory(moved, draws.loose)
        resting.restore()
        model.bind(start)

    def _refuse_running_values(self, parameters: Tensor, others: Array) -> None:
        """A counter may act long after any trial. Unlike a cache, it keeps changing when a batch is repeated."""
        model = self._model
        before = _attributes(model)
        self._train(parameters, others)
        self._results(parameters)
        if (earlier := _contents(model)) and _attributes(model) != before:
            self._results(parameters)
            now, places = _contents(model), places_of(model.module, model.task.loss)
            running = [path for path in now if now[path] != earlier.get(path, now[path])]
            values = {path: stand_in(places[path].value) for path in running if can_run_on(places[path].value)}
            if names := self._those_that_matter(values, lambda: self._results(parameters)):
                raise _hidden_state(names)

    def _find_drawn_by_factory(self, parameters: Tensor, of_another_seed: Mapping[Path, Any]) -> None:
        if not of_another_seed:
            return
        model = self._model
        model.bind(parameters.clone())
        state = own_state_dict(model.module)

        def loaded_and_evaluated() -> list[Tensor]:
            model.module.load_state_dict(state)  # which may itself set attributes
            return [evaluation_pass(model, self._federation, first_rows(self._federation))]

        self.drawn.update(self._those_that_matter(of_another_seed, loaded_and_evaluated))

    def _find_drawn_at_first_call(self, parameters: Tensor, fresh: PlainState) -> None:
        rows, outputs, contents = first_rows(self._federation), [], []
        for seed in (0, _EARLIER_SEED):
            fresh.restore()
            self._train(parameters, rows, seed)
            outputs.append(self._evaluate(parameters, rows))
            contents.append(_attributes(self._model))
        if not _agree(outputs[:1], outputs[1:]):
            self.drawn.update(attributes.changed(*contents))

    def _those_that_matter(self, values: Mapping[Path, Any], results: Callable[[], list[Tensor]]) -> list[str]:
        """Name the attributes whose replacement by those values changes the results, or makes the model fail."""
        model = self._model
        places = places_of(model.module, model.task.loss)

        def results_with(names: Sequence[str]) -> list[Tensor]:
            paths = [path for path in values if path[0] in names and path in places]
            replaced = [(places[path], _placed_like(places[path].value, values[path])) for path in paths]
            try:
                with holding(replaced), model.keeping_attributes():
                    return results()
            finally:
                self.put_back()

        def matter(names: Sequence[str]) -> bool:
            try:
                return not _agree(usual, results_with(names))
            except Exception:
                return True

        if not (names := sorted({path[0] for path in values})):
            return []
        usual = results_with(())
        return ([name for name in names if matter([name])] or names) if matter(names) else []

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


def _placed_like(own: object, value: Any) -> Any:
    return value.to(own, copy=True) if isinstance(own, Tensor) and isinstance(value, Tensor) else value


def _hidden_state(names: Sequence[str]) -> BadInput:
    if of_the_loss := [name.removeprefix(OF_THE_LOSS) for name in names if name.startswith(OF_THE_LOSS)]:
        return BadInput(
            f"model.loss depends on earlier batches, through its {abridged(of_the_loss, 5)}. All clients share the "
            "loss, so it can keep no state, even in a buffer. Fix that value before training, or keep it in the model."
        )
    holder = f"its {abridged(names, 5)}" if names else "a global variable or a generator of its own"
    return BadInput(
        f"The model's results depend on earlier batches, through {holder}. That would pass from client to client, "
        "and no checkpoint or export would hold it. Keep state in a buffer, with register_buffer, and draw from "
        "torch's global generator."
    )


def _attributes(model: Model) -> attributes.Snapshot:
    if not model.may_keep_state:
        return {}
    found = attributes.snapshot(model.task.loss, OF_THE_LOSS)
    for name, layer in model.module.named_modules():
        found |= attributes.snapshot(layer, name and f"{name}.")
    if isinstance(loss := model.task.loss, nn.Module):
        for name, layer in loss.named_modules():
            found |= attributes.snapshot(layer, OF_THE_LOSS + (name and f"{name}."))
        found |= {OF_THE_LOSS + name: attributes.content(buffer) for name, buffer in loss.named_buffers()}
    return found


def _contents(model: Model) -> dict[Path, object]:
    return {path: place.content for path, place in places_of(model.module, model.task.loss).items()}


def _shapes(module: nn.Module) -> dict[str, object]:
    tensors = chain(module.named_parameters(), module.named_buffers())
    return {name: None if nn.parameter.is_lazy(tensor) else tensor.shape for name, tensor in tensors}
