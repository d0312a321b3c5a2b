"""A model's first training pass, which also settles the forms that the user's loss and metrics take."""

import contextlib
import warnings

from torch import Tensor

from mpifed.data.federation import Federation
from mpifed.models.model import Model
from mpifed.models.tasks.base import Metric
from mpifed.models.trials.loss import refuse_broadcasting, refuse_summing
from mpifed.models.trials.passes import first_rows, targets_of, training_pass


def try_first_step(model: Model, federation: Federation) -> None:
    """Raise BadInput unless the outputs fit the task and the loss is sound. Note which metrics can be streamed."""
    rows = first_rows(federation)
    targets = targets_of(model, federation, rows)
    outputs = training_pass(model, federation, rows, settles_target_shape=True).outputs

    task = model.task
    arguments = task.paired(outputs, targets)
    streamed = [name for name, metric in task.metrics.items() if _gives_sum_and_count(metric, *arguments)]
    model.streamed_metrics = frozenset(streamed)

    if task.has_own_loss:
        refuse_broadcasting(task, outputs, federation.corpus.y, federation.train.rows)
        refuse_summing(task, outputs, targets)


def _gives_sum_and_count(metric: Metric, outputs: Tensor, targets: Tensor) -> bool:
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):  # so few samples may not do
        result = metric(outputs.clone(), targets.clone())
        return isinstance(result, tuple) and len(result) == 2
    return False
