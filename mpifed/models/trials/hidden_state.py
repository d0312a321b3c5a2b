"""Refusing a model whose results depend on earlier batches by way of anything but parameters and buffers.

Such state would pass from client to client, so a run's numbers would depend on which clients share a rank.
"""

from collections.abc import Sequence

from mpifed.errors import BadInput, abridged
from mpifed.models.model import Model
from mpifed.models.state.plain_attributes import SavedAttributes
from mpifed.models.trials.locations import LOSS_PREFIX, AttributePath, find_all_locations, snapshot_attributes
from mpifed.models.trials.opaque import has_stand_in, stand_in
from mpifed.models.trials.rehearsal import OTHER_SEED, Rehearsal, agree
from mpifed.user_code import attributes
from mpifed.user_code.class_state import is_iterator


def check_batches_are_independent(rehearsal: Rehearsal, fresh: SavedAttributes) -> bool:
    """Raise BadInput if the results depend on which batches came before. Return whether the module sets itself up.

    What a module sets up once, by any batch alike, is no state.
    """
    fresh.restore()
    at_first = rehearsal.results()

    fresh.restore()
    rehearsal.train(rehearsal.other_rows, OTHER_SEED)
    rehearsal.train(rehearsal.other_rows, OTHER_SEED)
    rehearsal.evaluate(rehearsal.other_rows, OTHER_SEED)
    after_other_batches = rehearsal.results()
    if agree(at_first, after_other_batches):
        return False

    fresh.restore()
    rehearsal.train(rehearsal.usual_rows, OTHER_SEED)
    after_one_batch = rehearsal.results()
    if agree(after_one_batch, after_other_batches):
        return True

    fresh.restore()
    raise _refusal(_attributes_that_change(rehearsal))


def refuse_running_values(rehearsal: Rehearsal) -> None:
    """Raise BadInput if the model reads a counter or a running value, which may act long after any trial.

    Unlike a cache, such a value keeps changing when a batch is repeated. An iterator always counts as one.
    """
    model = rehearsal.model
    rehearsal.train(rehearsal.other_rows)
    rehearsal.results()
    earlier_contents = _contents(model)
    if not earlier_contents:
        return

    rehearsal.results()
    stand_ins = {}
    for path, location in find_all_locations(model).items():
        is_running = path in earlier_contents and location.content != earlier_contents[path]
        if is_iterator(location.value) or (is_running and has_stand_in(location.value)):
            stand_ins[path] = stand_in(location.value)
    names = rehearsal.attributes_that_matter(stand_ins, rehearsal.results)
    if names:
        raise _refusal(names)


def _contents(model: Model) -> dict[AttributePath, object]:
    return {path: location.content for path, location in find_all_locations(model).items()}


def _attributes_that_change(rehearsal: Rehearsal) -> list[str]:
    """Name the attributes that a training pass or an evaluation changes."""
    model = rehearsal.model
    names: set[str] = set()
    for is_training, run_pass in ((True, rehearsal.train), (False, rehearsal.evaluate)):
        model.module.train(is_training)
        before = snapshot_attributes(model)
        run_pass(rehearsal.other_rows)
        names.update(attributes.changed(before, snapshot_attributes(model)))
    return sorted(names)


def _refusal(names: Sequence[str]) -> BadInput:
    of_the_loss = [name.removeprefix(LOSS_PREFIX) for name in names if name.startswith(LOSS_PREFIX)]
    if of_the_loss:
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
