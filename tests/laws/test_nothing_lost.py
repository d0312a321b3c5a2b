"""The law that every file, row and column that the user brought is used, or named as left out.

Each kind of data writes a set with clutter in it. Every piece of that set is then changed in turn. If the samples
stay the same, the piece is not used, and the run must have named it. A new kind fails here until it has a writer.
"""

import gzip
import json
import pickle
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import table_files
from data_files import cache_entry
from other_formats import as_libsvm
from PIL import Image

from mpifed import BadInput
from mpifed.data.corpus import open_corpus
from mpifed.data.splits import LEFT_OUT
from mpifed.experiment.sections import classes_of

KINDS = [kind for kind, settings in classes_of("data").items() if not settings.is_generated]
ROWS = 12
Y = np.arange(ROWS) % 2
MODELS = {"text": {"kind": "lstm", "task": "tokens"}}
CLUTTER = ["README.md", ".cache/state", "extra/scan.pdf"]


@dataclass
class Brought:
    """What a writer has written."""

    data: dict
    """The [data] section. Its files are in the folder `data`."""
    rows: int
    rows_left_out: tuple[str, ...] = ()
    """How each row that is no sample should be named."""


Column = Callable[[str], np.ndarray]
"""Gives the values of the column with that name."""


def table(kind: str, column: Column) -> Brought:
    suffix = "xlsx" if kind == "excel" else kind

    def save(name, frame):
        table_files.save(frame, f"data/{name}.{suffix}")

    frame = pd.DataFrame({name: column(name) for name in ("patient_id", "height", "weight", "remark")})
    frame = frame.assign(label=np.array(["cat", "dog"])[Y])
    total = frame.sum().to_frame().T.assign(label="Total")
    save("train", pd.concat([frame, total]).infer_objects())
    save("val", frame.assign(late=column("late"), label=["?", *frame.label[1:]]))
    save("unsupervised", frame[:5])
    places = {"csv": ("line 14", "line 2"), "jsonl": ("line 13", "line 1"), "excel": ("row 14", "sheet Sheet1, row 2")}
    total_row, first_row = places.get(kind, ("sample 12", "sample 0"))
    return Brought({"path": "data", "exclude": ["remark"]}, 2 * ROWS + 1, (total_row, f"val.{suffix}, {first_row}"))


def npz(kind: str, column: Column) -> Brought:
    np.savez("set.npz", x=column("x"), y=np.r_[-100, Y[1:]], weights=column("weights"))
    return Brought({"path": "set.npz"}, ROWS, ("sample 0",))


def libsvm(kind: str, column: Column) -> Brought:
    lines = zip(column("qid"), column("x"), [-100, *Y[1:]], strict=True)
    Path("data/train.svm").write_text("".join(f"{label} qid:{query} 1:{x}\n" for query, x, label in lines))
    for name in ("test.svm", "unsupervised.svm"):
        Path("data", name).write_text(as_libsvm(column("x")[:, None] + 1, Y))
    return Brought({"path": "data"}, 2 * ROWS, ("train.svm, line 1",))


def text(kind: str, column: Column) -> Brought:
    for name in ("train/ann", "train/bo", "test/ann", "drafts/cy", "LICENSE"):
        Path("data", name).parent.mkdir(exist_ok=True)
        Path("data", f"{name}.txt").write_text("".join(f"{name} says {word}\n\n" for word in column("text")))
    return Brought({"path": "data"}, 3 * ROWS)


def factory(x, weights):
    return {"x": x, "y": Y, "weights": weights}


def python(kind: str, column: Column) -> Brought:
    arguments = {name: column(name).tolist() for name in ("x", "weights")}
    return Brought({"factory": f"{__name__}:factory", "args": arguments}, ROWS)


def leaf(kind: str, column: Column) -> Brought:
    samples = {"x": column("x").tolist(), "y": Y.tolist(), "weights": column("weights").tolist()}
    content = {"users": ["a"], "user_data": {"a": samples}, "hierarchies": column("hierarchies").tolist()}
    for name in ("train/a", "train/older/b", "test/a", "all_data/c", "sampled"):
        Path("data", name).parent.mkdir(exist_ok=True)
        Path("data", f"{name}.json").write_text(json.dumps(content))
    return Brought({"path": "data"}, 2 * ROWS)


def tff(kind: str, column: Column) -> Brought:
    for split in ("train", "held_out", "test"):
        with h5py.File(f"data/set_{split}.h5", "w") as file:
            file["examples/a/label"] = Y
            for name in ("pixels", "strokes"):
                file[f"examples/a/{name}"] = column(name)
    return Brought({"path": "data"}, 2 * ROWS)


def image_folder(kind: str, column: Column) -> Brought:
    names = ["train/cat/a", "train/dog/b", "val/cat/c", "test/images/d", "unsorted/e", "cover", "train/dog/.thumbs/f"]
    for name in names:
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(f"data/{name}.png")
    return Brought({"path": "data"}, 3)


def idx(kind: str, column: Column) -> Brought:
    stems = ("emnist-balanced-train", "emnist-balanced-test") if kind == "emnist" else ("train", "t10k")
    for stem in (*stems, "extra"):
        for name, values in (("images-idx3", np.zeros((ROWS, 2, 2))), ("labels-idx1", Y)):
            header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
            Path(f"data/{stem}-{name}-ubyte.gz").write_bytes(gzip.compress(header + values.astype(np.uint8).tobytes()))
    return Brought({"path": "data", "download": False}, 2 * ROWS)


def cifar(kind: str, column: Column) -> Brought:
    names = ["train", "test"] if kind == "cifar100" else [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    batch = {"data": np.zeros((ROWS, 3072), np.uint8), "labels" if kind == "cifar10" else "fine_labels": Y}
    for name in (*names, "data_batch_6"):
        Path("data", name).write_bytes(pickle.dumps(batch | {"coarse_labels": column("coarse_labels")}))
    return Brought({"path": "data", "download": False}, len(names) * ROWS)


WRITERS = {
    **dict.fromkeys(("csv", "excel", "jsonl", "parquet", "arrow"), table),
    **dict.fromkeys(("mnist", "fashion_mnist", "emnist"), idx),
    **dict.fromkeys(("cifar10", "cifar100"), cifar),
    **{writer.__name__: writer for writer in (npz, libsvm, text, python, leaf, tff, image_folder)},
}


def brought(kind, changed=None):
    """Write the set anew, with other values in the column `changed`. Return it, and the names of its columns."""
    names = set()

    def column(name):
        names.add(name)
        return np.random.default_rng([name == changed, *name.encode()]).permutation(1000)[:ROWS]

    shutil.rmtree("data", ignore_errors=True)
    for name in CLUTTER:
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text("Not a sample.")
    return WRITERS[kind](kind, column), names


def converted(kind, data):
    return open_corpus(cache_entry({"data": {"kind": kind, **data}, "model": MODELS.get(kind, {})}))


@pytest.mark.parametrize("kind", KINDS)
def test_every_file_row_and_column_is_used_or_named(kind):
    assert kind in WRITERS, "add a writer for this kind of data"
    whole, columns = brought(kind)
    corpus = converted(kind, whole.data)
    told = [line for line in (*corpus.notes, *corpus.warnings) if "left out" in line.lower()]
    told = " ".join(told).replace(str(Path.cwd()), "")

    assert (corpus.split != LEFT_OUT).sum() + len(whole.rows_left_out) == whole.rows
    for row in whole.rows_left_out:
        assert row in told

    files = [file for file in Path("data").rglob("*") if file.is_file()] if whole.data.get("path") == "data" else []
    for file in files:
        content = file.read_bytes()
        file.write_bytes(b"\0damaged")
        try:
            is_used = converted(kind, whole.data).digest != corpus.digest
        except BadInput:
            is_used = True
        file.write_bytes(content)
        path = file.relative_to("data")
        names = [str(path), *(f"{folder}{end}" for folder in path.parents[:-1] for end in ",.")]
        assert is_used or any(name in told for name in names), f"{path} is lost"

    for name in columns:
        is_used = converted(kind, brought(kind, changed=name)[0].data).digest != corpus.digest
        assert is_used or name in told, f"the column {name} is lost"
