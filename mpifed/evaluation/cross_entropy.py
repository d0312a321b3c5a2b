"""The plain cross-entropy of a language model that trains on another loss. Its perplexity comes from this."""

from mpifed.evaluation.tally import Sums
from mpifed.models.tasks.base import Task
from mpifed.storage.columns import Column


def cross_entropy_columns(task: Task, name: str) -> dict[str, Column]:
    """For the set of that name."""
    column = Column(f"Plain cross-entropy on the samples of {name}_loss")
    return {f"{name}_cross_entropy": column} if task.also_scores_usual_loss else {}


def cross_entropy_row(task: Task, name: str, total: Sums) -> dict[str, float]:
    return dict.fromkeys(cross_entropy_columns(task, name), float(total.mean(total.usual_losses)))
