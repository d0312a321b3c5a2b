"""Choosing the task that the data's targets call for, and giving it the user's loss and metrics."""

from mpifed.data.federation import Federation
from mpifed.errors import BadInput
from mpifed.experiment.model import ModelSettings
from mpifed.models.tasks.base import Task
from mpifed.models.tasks.classification import Classification
from mpifed.models.tasks.loss_functions import Loss, mse
from mpifed.models.tasks.multilabel import Multilabel
from mpifed.models.tasks.regression import PaddedRegression, Regression, unpadded_mse
from mpifed.models.tasks.segmentation import Segmentation
from mpifed.models.tasks.tokens import Tokens
from mpifed.user_code.references import resolve

_TASKS: dict[str, type[Task]] = {
    "regression": Regression,
    "classification": Classification,
    "multilabel": Multilabel,
    "segmentation": Segmentation,
    "tokens": Tokens,
}


def make_task(settings: ModelSettings, federation: Federation) -> Task:
    """Return the task for which the data's targets were read."""
    corpus = federation.corpus
    task_class = PaddedRegression if corpus.targets_are_padded else _TASKS[corpus.task]

    loss = _users_loss(settings.loss) if settings.has_users_loss else task_class.usual_loss
    if corpus.targets_are_padded and loss is mse:
        loss = unpadded_mse

    metrics = {name: resolve(reference) for name, reference in settings.metrics.items()}
    if metrics and not (federation.has_test_samples or federation.has_validation_samples):
        raise BadInput("model.metrics needs test samples, and there are none. Set partition.test_fraction.")

    # Regression's targets are stored flat.
    target_shape = tuple(corpus.target_shape) if corpus.task == "regression" else corpus.y.shape[1:]
    return task_class(loss, corpus.outputs, metrics, target_shape=target_shape)


def _users_loss(reference: str) -> Loss:
    loss: Loss = resolve(reference)
    if isinstance(loss, type):
        raise BadInput(f"model.loss is the class {loss.__name__}. Name a function, or an instance of it in your file.")
    return loss
