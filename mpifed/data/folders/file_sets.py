"""The files of a format that is no table, with the split and the client that each one's path names."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpifed.data.folders.file_clients import splits_and_clients
from mpifed.data.folders.listing import list_folder
from mpifed.data.splits import TRAIN, splits_of_files, without_split
from mpifed.errors import BadInput, abridged
from mpifed.formats.catalogue import format_of
from mpifed.formats.compression import suffix_of, unpacked_name
from mpifed.formats.text import existing
from mpifed.ragged import Array

_DESCRIPTIONS = {"readme", "read_me", "license", "licence", "copying", "citation", "changelog", "requirements"}
_DESCRIPTION_SUFFIXES = (".md", ".rst", ".json", ".png", ".jpg", ".jpeg")


class DataFile(NamedTuple):
    """One file to read."""

    path: Path
    split: int = TRAIN
    client: str | None = None

    @property
    def client_id(self) -> Array | None:
        return None if self.client is None else np.array(self.client)


def is_a_description(file: Path) -> bool:
    return file.name.partition(".")[0].casefold() in _DESCRIPTIONS


def visible_files(root: Path, kind: str, suffixes: Collection[str] = ()) -> tuple[list[Path], list[str]]:
    """Return the files of a folder that have one of the suffixes or the format of `kind`, and notes on the others."""
    listing = list_folder(root)
    names = set(listing.files)
    files = []
    unread = []
    for file in listing.files:
        is_unpacked_beside = file != unpacked_name(file) and unpacked_name(file) in names
        if is_unpacked_beside or is_a_description(file) or suffix_of(file) in _DESCRIPTION_SUFFIXES:
            continue
        known = None if suffix_of(file) in suffixes else format_of(file)
        if suffix_of(file) in suffixes or (known and known.kinds[:1] == (kind,) and not suffixes):
            files.append(existing(file))
        elif known and known.kinds[:1] != ("text",):
            unread.append(f"{file.relative_to(root)} ({known.name})")
    if not files:
        found = abridged(file.relative_to(root) for file in listing.files) or "nothing"
        raise BadInput(f"{root} holds no files for data.kind = {kind}, but {found}. Check data.path and data.kind.")
    if unread:
        raise BadInput(
            f"{root} also holds {abridged(unread)}, which data.kind = {kind} does not read. "
            "Convert each, or move it out of data.path."
        )
    return files, listing.notes(files)


def as_clients(files: list[Path], root: Path) -> tuple[list[DataFile], list[str]]:
    """Return each file as a client's, unless the names tell only splits apart, as `a.train.txt` and `a.test.txt` do."""
    owners = {tuple(map(without_split, unpacked_name(file).with_suffix("").relative_to(root).parts)) for file in files}
    if len(owners) == 1:
        return as_splits(files, root)
    splits, notes = splits_of_files(files, root, by_folder=True)
    splits, clients = splits_and_clients(splits, root)
    return [DataFile(file, split, clients[file]) for file, split in splits.items()], notes


def as_splits(files: list[Path], root: Path) -> tuple[list[DataFile], list[str]]:
    """Return the files without clients, each in the split that its path names."""
    splits, notes = splits_of_files(files, root)
    return [DataFile(file, split) for file, split in splits.items()], notes
