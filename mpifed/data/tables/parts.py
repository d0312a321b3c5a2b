"""Files that hold several tables, as a workbook does in its sheets and JSON under its keys."""

from collections.abc import Sequence

from mpifed.data.splits import TRAIN, split_in_name


def splits_of_parts(names: Sequence[str], split_of_file: int, are_chosen: bool = False) -> dict[str, int]:
    """Return the split of each table to read, or nothing if their names do not tell which those are.

    Tables that the user has chosen are all read. Of others, those are read that name a split, if one is for training.
    """
    if len(names) == 1:
        return {names[0]: split_of_file}
    splits = {name: split for name in names if (split := split_in_name(name)) is not None}
    if are_chosen:
        return dict.fromkeys(names, split_of_file) | splits
    # Two tables of one split are more likely the raw and the cleaned samples than two halves.
    are_splits = TRAIN in splits.values() and 1 < len(set(splits.values())) == len(splits)
    return splits if are_splits and split_of_file == TRAIN else {}
