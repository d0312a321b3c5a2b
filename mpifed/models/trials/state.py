"""Finding out what a module keeps from one batch to the next, and where."""

from dataclasses import replace

from mpifed.data.federation import Federation
from mpifed.models.model import Model
from mpifed.models.state.plain_attributes import save_attributes
from mpifed.models.trials import hidden_state, unsaved
from mpifed.models.trials.first_step import try_first_step
from mpifed.models.trials.locations import snapshot_attributes
from mpifed.models.trials.rehearsal import Rehearsal
from mpifed.models.trials.rewinding import AttributesAsBuilt, Rewinder
from mpifed.models.trials.seed_dependence import SeedDependence


def with_state_found(
    model: Model,
    federation: Federation,
    as_built: AttributesAsBuilt,
    seed_dependence: SeedDependence,
    runs_user_code: bool,
) -> Model:
    """Try the model in training, and return it with what that has shown of its state.

    Raise BadInput if its results depend on earlier batches by way of anything but parameters and buffers.
    """
    rewinder = Rewinder(model)
    model.module.train()  # which may itself set attributes
    attributes_before = snapshot_attributes(model)
    try_first_step(model, federation)
    rewinder.rewind()

    # A library's network is rehearsed only if it gives cause. A user's may keep state where no snapshot looks.
    if runs_user_code or snapshot_attributes(model) != attributes_before:
        _rehearse(Rehearsal(model, federation, rewinder), as_built, seed_dependence)

    rewinder.frozen.check_uncopied()
    changing = frozenset(rewinder.changed_buffers | rewinder.frozen.changed)
    return replace(model, changing=changing)  # a new model, since its layout depends on what changes


def _rehearse(rehearsal: Rehearsal, as_built: AttributesAsBuilt, seed_dependence: SeedDependence) -> None:
    """Refuse hidden state, and note in the model what its state dict leaves out.

    The module is left with the attributes from which every job of the run will start.
    """
    model = rehearsal.model
    after_first_step = save_attributes(model.module, model.task.loss)
    fresh = as_built.if_restorable() or after_first_step

    sets_itself_up = hidden_state.check_batches_are_independent(rehearsal, fresh)
    if sets_itself_up:  # it must then stay set up
        resting = after_first_step
        drawn_at_first_call = unsaved.find_drawn_at_first_call(rehearsal, fresh)
    else:
        resting = fresh
        drawn_at_first_call = []

    model.unsaved = frozenset(unsaved.find_trained_buffers(rehearsal))
    resting.restore()

    hidden_state.refuse_running_values(rehearsal)
    resting.restore()

    drawn_by_factory = unsaved.find_drawn_by_factory(rehearsal, seed_dependence)
    model.random_unsaved = frozenset([*drawn_at_first_call, *drawn_by_factory])
    resting.restore()
    rehearsal.end()
