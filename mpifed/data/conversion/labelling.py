"""Choosing the classes by which the labels are read, and leaving out the samples that have none."""

from collections.abc import Mapping
from typing import Any

from mpifed.data.complaints import Complaints
from mpifed.data.labels.classes import refuse_amounts
from mpifed.data.labels.fixed_classes import FixedClasses
from mpifed.data.labels.targets import Targets, encode_targets
from mpifed.data.recipe import Recipe
from mpifed.data.samples import UNLABELLED, Source
from mpifed.data.splits import LEFT_OUT, TRAIN
from mpifed.ragged import Array


def targets_of(
    labels: Array, split: Array, source: Source, encoding: Mapping[str, Any], recipe: Recipe, complaints: Complaints
) -> Targets:
    """Return the labels as targets, and mark the samples without a label as left out in `split`."""
    if source.classes and not recipe.learned and recipe.task in (None, "classification"):
        return Targets(labels, "classification", len(source.classes), source.classes)

    fixed = _fixed_classes(recipe, encoding)
    targets = encode_targets(labels, split == TRAIN, recipe.task, fixed, complaints)
    is_a_guess = not (recipe.is_task_named or fixed or recipe.learned)
    if targets.classes and is_a_guess:
        refuse_amounts(targets.classes, targets.y, complaints)
    if targets.task != "regression":
        is_unlabelled = (targets.y.reshape(len(labels), -1) == UNLABELLED).all(axis=1)
        split[is_unlabelled] = LEFT_OUT
        if not recipe.learned and not (split == TRAIN).any():
            raise complaints.error(0, "no training sample has a label. Label some.")
    if targets.classes is not None and len(targets.classes) < 2:
        raise complaints.error(0, f"every label is {targets.classes[0]!r}. Give at least two classes.")
    return targets


def _fixed_classes(recipe: Recipe, encoding: Mapping[str, Any]) -> FixedClasses | None:
    if recipe.learned:
        return FixedClasses(recipe.learned.classes, are_learned=True) if recipe.learned.classes else None
    if recipe.data.given_classes:
        return FixedClasses(recipe.data.given_classes)
    if encoding.get("predicts_next"):
        return FixedClasses(encoding["tokens"])
    return None
