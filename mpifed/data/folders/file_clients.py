"""Which client and which split a path names, where each file is a client's."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from mpifed.data.splits import TEST, TRAIN, split_in_name, without_split
from mpifed.errors import BadInput
from mpifed.formats.compression import stem_of


def splits_and_clients(splits: Mapping[Path, int], root: Path) -> tuple[dict[Path, int], dict[Path, str | None]]:
    """Return each file's split and client, given the splits that their folders name.

    A stem names the client, unless several folders have it, as with `data.csv`. Then the folder does.
    """
    splits, stems = _splits_of_stems(splits)
    folders = {file: _folder_without_splits(file, root) for file in splits}
    folders_of_stem = defaultdict(set)
    stems_of_folder = defaultdict(set)
    folders_within_split = defaultdict(set)
    for file, split in splits.items():
        folders_of_stem[stems[file]].add(folders[file])
        stems_of_folder[folders[file]].add(stems[file])
        folders_within_split[stems[file], split].add(folders[file])
    # Folders such as train_data/ and test_files/ differ by more than their split, and still share their clients.
    stems_repeat = any(len(of_stem) > 1 for of_stem in folders_within_split.values())

    clients: dict[Path, str | None] = {}
    for file, split in splits.items():
        folder = folders[file]
        stem = stems[file]
        is_alone = len(stems_of_folder[folder]) == 1
        if folder and (not stem or (stems_repeat and is_alone)):
            clients[file] = folder
        elif folder and stems_repeat and len(folders_of_stem[stem]) > 1:
            raise BadInput(
                f"Several folders of {root} have a {file.name}, and {file.parent} has other tables too, so a client "
                "may be a file or a folder. Give the files different names, or name a column as data.client."
            )
        elif stem:
            clients[file] = stem
        elif split == TEST:
            clients[file] = None
        else:
            raise BadInput(f"{file} is named for a split and for no client. Rename it, or unset data.client_per_file.")
    return splits, clients


def _folder_without_splits(file: Path, root: Path) -> str:
    names = map(without_split, file.parent.relative_to(root).parts)
    return "/".join(name for name in names if name)


def _splits_of_stems(splits: Mapping[Path, int]) -> tuple[dict[Path, int], dict[Path, str]]:
    """Return each file's split, and its stem without that.

    `north_train` and `north_test` are two splits of one client, while a lone `test_site` is a client's name.
    """
    splits_of_client = defaultdict(set)
    for file in splits:
        splits_of_client[file.parent, without_split(stem_of(file))].add(split_in_name(stem_of(file)))
    some_are_paired = any(len(named) > 1 for named in splits_of_client.values())

    new_splits = dict(splits)
    stems = {file: stem_of(file) for file in splits}
    for file in splits:
        split = split_in_name(stem_of(file))
        client = without_split(stem_of(file))
        is_paired = len(splits_of_client[file.parent, client]) > 1 or (some_are_paired and split == TRAIN)
        if split is not None and (is_paired or not client):
            new_splits[file] = split
            stems[file] = client
    return new_splits, stems
