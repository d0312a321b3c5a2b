"""The columns of /rounds for a set of held-out samples. A set's name, such as `validation`, starts their names."""

from collections.abc import Collection

from mpifed.evaluation.score_sums import ScoreSums
from mpifed.models.tasks.base import Task
from mpifed.storage.columns import Column

_SETS_WITH_METRICS = {
    "test": "the test samples",
    "validation": "the validation samples",
    "unseen": "the unseen clients' samples",
    "personal": "the personal models' test samples",
    "personal_validation": "the personal models' validation samples",
}


def metric_column_names(task: Task, set_name: str) -> dict[str, str]:
    """Return the column of each of the user's metrics on that set."""
    if set_name not in _SETS_WITH_METRICS:
        return {}
    prefix = "" if set_name == "test" else f"{set_name}_"
    return {metric: f"{prefix}metric_{metric}" for metric in task.metrics}


def optional_columns(task: Task, set_names: Collection[str]) -> dict[str, Column]:
    """Return the columns that only some tasks have: the user's metrics, and the plain cross-entropy.

    A language model that trains on a loss of the user's needs that cross-entropy for its perplexity.
    """
    columns = {}
    for set_name in set_names:
        for metric, name in metric_column_names(task, set_name).items():
            columns[name] = Column(f"Your metric {metric} on {_SETS_WITH_METRICS[set_name]}")
    if task.also_scores_usual_loss:
        for set_name in set_names:
            columns[f"{set_name}_cross_entropy"] = Column(f"Plain cross-entropy on the samples of {set_name}_loss")
    return columns


def mean_scores(task: Task, set_name: str, total: ScoreSums) -> dict[str, float]:
    """Return a set's loss, accuracy and, if the task has it, plain cross-entropy, by their columns."""
    row = {name: float(mean) for name, mean in total.means(set_name).items()}
    if task.also_scores_usual_loss:
        row[f"{set_name}_cross_entropy"] = float(total.mean(total.usual_losses))
    return row
