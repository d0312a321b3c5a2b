"""The formats that are laid out by client: LEAF's JSON and TensorFlow Federated's HDF5."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.samples import Samples, Source, as_array
from mpifed.data.splits import PARTS, TEST, TRAIN, left_out_notes, parts_of_files
from mpifed.errors import BadInput, abridged
from mpifed.files.hdf5 import open_hdf5
from mpifed.files.text import read_text

_SENT140_FIELDS = 5
_JSON = "[!.]*.[jJ][sS][oO][nN]"


def leaf_source(path: Path) -> Source:
    parts, notes = _leaf_files(path) if path.is_dir() else ({path: TRAIN}, [])
    if not parts:
        raise BadInput(f"{path} holds no JSON files, nor train/ and test/ folders of them. Check data.path.")
    files = sorted(parts)
    return Source(lambda: (samples for file in files for samples in _leaf_samples(file, parts[file])), files, notes)


def _leaf_files(path: Path) -> tuple[dict[Path, int], list[str]]:
    folders = {folder: PARTS[folder.name.lower()] for folder in path.iterdir() if folder.name.lower() in PARTS}
    if folders:
        others = {file.parent.name for file in path.glob(f"*/{_JSON}") if file.parent not in folders}
        parts = {file: part for folder, part in folders.items() for file in folder.glob(_JSON)}
        return parts, left_out_notes(sorted(others), path)
    parts, notes = parts_of_files(sorted(path.glob(_JSON)), path)
    return parts if TRAIN in parts.values() else dict.fromkeys(parts, TRAIN), notes


def _leaf_samples(file: Path, part: int) -> Iterator[Samples]:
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
        samples_of_user = Samples(origin, x, y, np.array(user), part)
        yield _with_text(samples_of_user) if x.dtype.kind == "U" else samples_of_user


def _with_text(samples: Samples) -> Samples:
    """Sent140 has a list of strings that ends with the text. Shakespeare has a string, and its next character."""
    if samples.x.ndim > 1:
        if samples.x.shape[1:] != (_SENT140_FIELDS,):
            raise samples.error(0, "x has rows that hold text. Give numbers, or one string a sample.")
        return replace(samples, x=samples.x[:, -1], usual_tokenizer="words")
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
    trains = sorted(path.glob("*_train.h5")) if path.is_dir() else [path]
    if len(trains) != 1:
        raise BadInput(f"{path} holds {len(trains)} files named *_train.h5. Set data.path to one such file.")
    parts = {trains[0]: TRAIN}
    if (test := trains[0].with_name(trains[0].name.replace("_train.h5", "_test.h5"))).is_file():
        parts.setdefault(test, TEST)
    return Source(
        lambda: (samples for file, part in parts.items() for samples in _tff_samples(file, part)), list(parts)
    )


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
            yield Samples(origin, x, as_array(features["label"][()], origin), owner, part)
