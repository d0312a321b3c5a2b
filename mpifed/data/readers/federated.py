"""The formats that are laid out by client: LEAF's JSON and TensorFlow Federated's HDF5."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.folders.listing import list_folder
from mpifed.data.samples import Samples, Source, as_array
from mpifed.data.splits import PARTS, TEST, TRAIN, left_out_notes, parts_of_files
from mpifed.data.tables.encoding import FOR_GAPS
from mpifed.errors import BadInput, abridged
from mpifed.formats.hdf5 import open_hdf5
from mpifed.formats.numbers import as_number, marks_a_gap
from mpifed.formats.text import existing, read_text
from mpifed.ragged import Array

_SENT140_FIELDS = 5
_LEAF_MEMBERS = ("users", "num_samples", "user_data")


def leaf_source(path: Path, refuses_gaps: bool) -> Source:
    parts, notes = _leaf_files(path) if path.is_dir() else ({path: TRAIN}, [])
    if not parts:
        raise BadInput(f"{path} holds no JSON files, nor train/ and test/ folders of them. Check data.path.")
    files = sorted(parts)

    def read() -> Iterator[Samples]:
        for file in files:
            yield from _leaf_samples(file, parts[file], refuses_gaps)

    return Source(read, files, notes)


def _leaf_files(path: Path) -> tuple[dict[Path, int], list[str]]:
    listing = list_folder(path)
    files = [existing(file) for file in listing.files if file.suffix.lower() == ".json"]
    in_folders = [file for file in files if file.parent.parent == path]
    parts = {file: PARTS[file.parent.name.lower()] for file in in_folders if file.parent.name.lower() in PARTS}
    if parts:
        others = {file.parent.name for file in in_folders if file not in parts}
        return parts, [*left_out_notes(sorted(others), path), *listing.notes(in_folders)]
    side_by_side = [file for file in files if file.parent == path]
    parts, notes = parts_of_files(side_by_side, path)
    return parts if TRAIN in parts.values() else dict.fromkeys(parts, TRAIN), [*notes, *listing.notes(side_by_side)]


def _leaf_samples(file: Path, part: int, refuses_gaps: bool) -> Iterator[Samples]:
    try:
        content = json.loads(read_text(file), object_pairs_hook=_without_repeats)
    except RecursionError:
        raise BadInput(f"{file} nests deeper than the limit of about 1,000 levels. Flatten it.") from None
    except ValueError as error:
        raise BadInput(f"{file} is not valid JSON: {error}. Fix that place, or get a fresh copy.") from None
    users = _member(content, "users", list, str(file))
    samples = _member(content, "user_data", dict, str(file))
    counts = _member(content, "num_samples", list, str(file)) if "num_samples" in content else None
    if sorted(map(str, users)) != sorted(samples) or (counts is not None and len(counts) != len(users)):
        raise BadInput(f"{file}: users, num_samples and user_data disagree. List each user once in each.")
    for place, user in enumerate(map(str, users)):
        origin = f"{file}, user {user[:40]}"
        x, y = (as_array(_member(samples[user], name, list, origin), origin) for name in "xy")
        if counts is not None and counts[place] != len(y):
            raise BadInput(f"{origin}: num_samples says {counts[place]!r:.20}, but y has {len(y)}. Correct it.")
        unused = [name for name in content if name not in _LEAF_MEMBERS]
        unused += [name for name in samples[user] if name not in ("x", "y")]
        notes = [f"Left out of LEAF's files: {abridged(unused)}."] * bool(unused)
        found = Samples(origin, x, y, np.array(user), part, notes=notes)
        if x.dtype.kind in "UO" and x.size:
            found = _with_numbers_if_most_are(found, np.array(samples[user]["x"], object))
        if refuses_gaps and found.x.dtype.kind == "f" and np.isnan(found.x).any():
            raise found.error(int(np.argwhere(np.isnan(found.x))[0, 0]), f"a value of x is missing. {FOR_GAPS}")
        yield _with_text(found) if found.x.dtype.kind == "U" else found


def _with_numbers_if_most_are(samples: Samples, cells: Array) -> Samples:
    """A word such as NA among numbers is a gap, and does not make text of them."""
    flat = cells.ravel().tolist()
    if cells.ndim == 1 and all(isinstance(cell, str) for cell in flat):
        return samples
    numbers = [float(cell) if isinstance(cell, bool) else as_number(str(cell)) for cell in flat]
    words = [place for place, cell in enumerate(flat) if math.isnan(numbers[place]) and not marks_a_gap(str(cell))]
    if 2 * len(words) >= len(flat):
        return samples
    if words:
        row = words[0] // (len(flat) // len(cells))
        raise samples.error(row, f"x has {flat[words[0]]!r:.40} among numbers. Write a number, or NA for a gap.")
    return replace(samples, x=np.array(numbers).reshape(cells.shape))


def _with_text(samples: Samples) -> Samples:
    """Sent140 has a list of strings that ends with the text. Shakespeare has a string, and its next character."""
    if samples.x.ndim > 1:
        if samples.x.shape[1:] != (_SENT140_FIELDS,):
            raise samples.error(0, "x has rows that hold text. Give numbers, or one string a sample.")
        notes = [*samples.notes, "Left out of x: all but its last field, which is the text."]
        return replace(samples, x=samples.x[:, -1], notes=notes, usual_tokenizer="words")
    goes_on = samples.y.dtype.kind == "U" and bool((np.strings.str_len(samples.y) == 1).all())
    return replace(samples, usual_tokenizer="characters" if goes_on else "words", label_goes_on=goes_on)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members:
            raise ValueError(f"{name[:40]!r} stands twice in one object")
        members[name] = value
    return members


def _member(content: Any, name: str, kind: type, origin: str) -> Any:
    if not isinstance(content, dict) or not isinstance(content.get(name), kind):
        wanted = "a list" if kind is list else "an object"
        raise BadInput(f"{origin} needs {wanted} named {name!r}, as in LEAF's files. Add it.")
    return content[name]


def tff_source(path: Path) -> Source:
    listing = list_folder(path) if path.is_dir() else None
    trains = [file for file in listing.files if file.parent == path and file.match("*_train.h5")] if listing else [path]
    if len(trains) != 1:
        raise BadInput(f"{path} holds {len(trains)} files named *_train.h5. Set data.path to one such file.")
    parts = {trains[0]: TRAIN}
    if (test := trains[0].with_name(trains[0].name.replace("_train.h5", "_test.h5"))).is_file():
        parts.setdefault(test, TEST)

    def read() -> Iterator[Samples]:
        for file, part in parts.items():
            yield from _tff_samples(file, part)

    return Source(read, list(parts), listing.notes(parts) if listing else [])


def _unused_notes(content: Any, features: Any, used: list[str]) -> list[str]:
    unused = [*(name for name in content if name != "examples"), *(name for name in features if name not in used)]
    return [f"Left out of the HDF5 files: {abridged(unused)}."] * bool(unused)


def _tff_samples(file: Path, part: int) -> Iterator[Samples]:
    cure = "It should hold /examples/CLIENT/label, with pixels or image beside it, or snippets."
    with open_hdf5(file, f"Cannot read {file}", cure) as content:
        for client, features in content["examples"].items():
            origin = f"{file}, client {client}"
            if "snippets" in features:
                texts = np.array([text.decode() for text in features["snippets"][()]], str)
                yield Samples(
                    origin,
                    texts,
                    np.zeros(len(texts)),
                    np.array(client),
                    part,
                    usual_tokenizer="characters",
                    has_labels=False,
                    notes=_unused_notes(content, features, ["snippets"]),
                )
                continue
            others = [name for name in features if name != "label"]
            inputs = [name for name in others if name in ("pixels", "image")] or others
            if len(inputs) != 1 or "label" not in features:
                raise BadInput(f"{origin} holds {abridged(features)}. {cure}")
            x = features[inputs[0]][()]
            if inputs == ["image"] and x.ndim == 4:
                x = x.transpose(0, 3, 1, 2)
            # CIFAR-100, known by its coarse labels, has other clients for testing, and numbers them from 0 again.
            owner = None if part == TEST and "coarse_label" in features else np.array(client)
            notes = _unused_notes(content, features, [*inputs, "label"])
            yield Samples(origin, x, as_array(features["label"][()], origin), owner, part, notes=notes)
