"""Finding what a model's outputs depend on, and its state dict leaves out. Such a model runs, but has no export."""

from torch import Tensor

from mpifed.models.state.plain_attributes import SavedAttributes
from mpifed.models.state.state_dicts import reloadable_state_dict
from mpifed.models.trials.locations import snapshot_attributes
from mpifed.models.trials.passes import evaluation_pass, training_pass
from mpifed.models.trials.rehearsal import OTHER_SEED, Rehearsal, agree
from mpifed.models.trials.seed_dependence import SeedDependence
from mpifed.user_code import attributes


def find_trained_buffers(rehearsal: Rehearsal) -> list[str]:
    """Name the buffers that are not persistent, and whose trained values change the outputs."""
    model = rehearsal.model
    rows = rehearsal.other_rows
    not_persistent = rehearsal.rewinder.changed_buffers - model.module.state_dict().keys()
    names = []
    for name in sorted(not_persistent):
        usual = rehearsal.evaluate(rows)
        training_pass(model, rehearsal.federation, rows)
        trained = model.module.get_buffer(name).detach().clone()
        rehearsal.rewinder.rewind()
        model.module.get_buffer(name).data = trained
        if not agree([usual], [rehearsal.evaluate(rows)]):
            names.append(name)
    return names


def find_drawn_at_first_call(rehearsal: Rehearsal, fresh: SavedAttributes) -> list[str]:
    """Name the attributes that the first pass draws at random, if the outputs depend on its seed."""

    def set_up_with(seed: int) -> tuple[Tensor, attributes.Snapshot]:
        fresh.restore()
        rehearsal.train(rehearsal.usual_rows, seed)
        return rehearsal.evaluate(rehearsal.usual_rows), snapshot_attributes(rehearsal.model)

    outputs, snapshot = set_up_with(0)
    other_outputs, other_snapshot = set_up_with(OTHER_SEED)
    if agree([outputs], [other_outputs]):
        return []
    return attributes.changed(snapshot, other_snapshot)


def find_drawn_by_factory(rehearsal: Rehearsal, seed_dependence: SeedDependence) -> list[str]:
    """Name the attributes that the factory draws at random, and that change the outputs even of a loaded model."""
    if not seed_dependence.other_values:
        return []
    model = rehearsal.model
    rehearsal.bind()
    state_dict = reloadable_state_dict(model.module)

    def load_and_evaluate() -> list[Tensor]:
        model.module.load_state_dict(state_dict)  # which may itself set attributes
        return [evaluation_pass(model, rehearsal.federation, rehearsal.usual_rows)]

    return rehearsal.attributes_that_matter(seed_dependence.other_values, load_and_evaluate)
