"""LEAF's JSON files. Caldas et al. (2018), "LEAF: A Benchmark for Federated Settings"."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.arrays import as_array, first_row
from mpifed.data.folders.listing import list_folder, with_suffixes
from mpifed.data.readers.array_files import ArrayFileReader
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Samples, Source
from mpifed.data.splits import SPLITS, TRAIN, left_out_notes, splits_of_files
from mpifed.data.tables.gaps import FOR_GAPS
from mpifed.errors import BadInput, abridged
from mpifed.formats.numbers import as_number, marks_a_gap
from mpifed.formats.text import existing, read_text
from mpifed.ragged import Array

_MEMBERS = ("users", "num_samples", "user_data")
_SENT140_FIELDS = 5


class Leaf(ArrayFileReader):
    """One file, a folder of them, or train/ and test/ folders. Each user is a client."""

    class Settings(ArrayFileReader.Settings):
        @property
        def may_hold_text(self) -> bool:
            return True

    def source_at(self, path: Path, recipe: Recipe) -> Source:
        splits, notes = _files_in(path) if path.is_dir() else ({path: TRAIN}, [])
        if not splits:
            raise BadInput(f"{path} holds no JSON files, nor train/ and test/ folders of them. Check data.path.")
        files = sorted(splits)

        def read() -> Iterator[Samples]:
            for file in files:
                yield from self._read_file(file, splits[file])

        return Source(read, files, notes)

    def _read_file(self, file: Path, split: int) -> Iterator[Samples]:
        content = _parsed(file)
        users = [str(user) for user in _member(content, "users", list, str(file))]
        user_data = _member(content, "user_data", dict, str(file))
        counts = _member(content, "num_samples", list, str(file)) if "num_samples" in content else None
        if sorted(users) != sorted(user_data) or (counts is not None and len(counts) != len(users)):
            raise BadInput(f"{file}: users, num_samples and user_data disagree. List each user once in each.")
        unused_members = [name for name in content if name not in _MEMBERS]

        for place, user in enumerate(users):
            origin = f"{file}, user {user[:40]}"
            record = user_data[user]
            x = as_array(_member(record, "x", list, origin), origin)
            y = as_array(_member(record, "y", list, origin), origin)
            if counts is not None and counts[place] != len(y):
                raise BadInput(f"{origin}: num_samples says {counts[place]!r:.20}, but y has {len(y)}. Correct it.")
            samples = Samples(origin, x, y, np.array(user), split)
            if unused := unused_members + [name for name in record if name not in ("x", "y")]:
                samples = samples.with_notes([f"Left out of LEAF's files: {abridged(unused)}."])
            if x.dtype.kind in "UO" and x.size:
                samples = _with_numbers_if_most_are(samples, np.array(record["x"], object))
            self._refuse_gaps(samples)
            yield _as_texts(samples) if samples.x.dtype.kind == "U" else samples

    def _refuse_gaps(self, samples: Samples) -> None:
        if self.settings.missing == "refuse" and samples.x.dtype.kind == "f" and np.isnan(samples.x).any():
            raise samples.error(first_row(np.isnan(samples.x)), f"a value of x is missing. {FOR_GAPS}")


def _files_in(root: Path) -> tuple[dict[Path, int], list[str]]:
    """Return the split of each file to read, and notes that name the rest."""
    listing = list_folder(root)
    files = [existing(file) for file in with_suffixes(listing.files, [".json"])]

    in_folders = [file for file in files if file.parent.parent == root]
    splits = {file: SPLITS[file.parent.name.lower()] for file in in_folders if file.parent.name.lower() in SPLITS}
    if splits:
        other_folders = sorted({file.parent.name for file in in_folders if file not in splits})
        return splits, [*left_out_notes(other_folders, root), *listing.notes(in_folders)]

    side_by_side = [file for file in files if file.parent == root]
    splits, notes = splits_of_files(side_by_side, root)
    if TRAIN not in splits.values():
        splits = dict.fromkeys(splits, TRAIN)
    return splits, [*notes, *listing.notes(side_by_side)]


def _parsed(file: Path) -> Any:
    try:
        return json.loads(read_text(file), object_pairs_hook=_without_repeats)
    except RecursionError:
        raise BadInput(f"{file} nests deeper than the limit of about 1,000 levels. Flatten it.") from None
    except ValueError as error:
        raise BadInput(f"{file} is not valid JSON: {error}. Fix that place, or get a fresh copy.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a JSON object. Left to itself, the parser would keep only the last of two users with one name."""
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members:
            raise ValueError(f"{name[:40]!r} stands twice in one object")
        members[name] = value
    return members


def _member(content: Any, name: str, member_type: type, origin: str) -> Any:
    if not isinstance(content, dict) or not isinstance(content.get(name), member_type):
        wanted = "a list" if member_type is list else "an object"
        raise BadInput(f"{origin} needs {wanted} named {name!r}, as in LEAF's files. Add it.")
    return content[name]


def _with_numbers_if_most_are(samples: Samples, cells: Array) -> Samples:
    """Read a word such as NA among numbers as a gap, so that it does not make text of them."""
    flat = cells.ravel().tolist()
    if cells.ndim == 1 and all(isinstance(cell, str) for cell in flat):
        return samples
    numbers = [float(cell) if isinstance(cell, bool) else as_number(str(cell)) for cell in flat]
    word_places = [
        place for place, cell in enumerate(flat) if math.isnan(numbers[place]) and not marks_a_gap(str(cell))
    ]
    if 2 * len(word_places) >= len(flat):
        return samples
    if word_places:
        place = word_places[0]
        row = place // (len(flat) // len(cells))
        raise samples.error(row, f"x has {flat[place]!r:.40} among numbers. Write a number, or NA for a gap.")
    return replace(samples, x=np.array(numbers).reshape(cells.shape))


def _as_texts(samples: Samples) -> Samples:
    """Sent140 has a list of strings that ends with the text. Shakespeare has a string, and its next character."""
    if samples.x.ndim > 1:
        if samples.x.shape[1:] != (_SENT140_FIELDS,):
            raise samples.error(0, "x has rows that hold text. Give numbers, or one string a sample.")
        samples = samples.with_notes(["Left out of x: all but its last field, which is the text."])
        return replace(samples, x=samples.x[:, -1], usual_tokenizer="words")
    if samples.y.dtype.kind == "U" and (np.strings.str_len(samples.y) == 1).all():
        return replace(samples, usual_tokenizer="characters", label_is_next_character=True)
    return replace(samples, usual_tokenizer="words")
