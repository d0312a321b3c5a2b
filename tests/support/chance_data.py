"""Noise with labels that are pure chance, in every kind of file. A model can learn it only by heart."""

import json
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from other_formats import as_libsvm
from PIL import Image
from torch import nn

CLASSES, SAMPLES, CLIENTS = 4, 200, 2


def noise(shape=(1, 16, 16), samples=SAMPLES, task="classification"):
    random = np.random.default_rng(0)
    x = random.integers(256, size=(samples, *shape), dtype=np.uint8)
    targets = {
        "classification": lambda: random.integers(CLASSES, size=samples),
        "regression": lambda: random.choice([-1.0, 1.0], samples),
        "multilabel": lambda: random.integers(2, size=(samples, 2)),
        "tokens": lambda: random.integers(CLASSES, size=(samples, 2)),
        "segmentation": lambda: random.integers(CLASSES, size=(samples, 2, 2)),
    }
    return {"x": x, "y": targets[task](), "client": np.arange(samples) % CLIENTS}


def by_heart(input_shape, outputs, task):
    """A linear model with outputs in the task's shape."""
    shape = {"tokens": (2, outputs), "segmentation": (outputs, 2, 2)}.get(task, (outputs,))
    return nn.Sequential(nn.Flatten(), nn.Linear(np.prod(input_shape), np.prod(shape)), nn.Unflatten(1, shape))


def frame():
    made = noise()
    return pd.DataFrame(made["x"].reshape(SAMPLES, -1)).add_prefix("pixel").assign(label=made["y"])


def _with_an_editors_copy(folder):
    shutil.copytree(folder, "copy")
    shutil.move("copy", Path(folder, ".ipynb_checkpoints"))
    return {"path": folder}


def _table(kind):
    Path("table").mkdir()
    writers = {
        "csv": lambda file: frame().to_csv(file, index=False),
        "jsonl": lambda file: frame().to_json(file, orient="records", lines=True),
        "parquet": frame().to_parquet,
        "arrow": frame().to_feather,
        "excel": lambda file: frame().to_excel(file, index=False),
        "libsvm": lambda file: Path(file).write_text(as_libsvm(noise()["x"].reshape(SAMPLES, -1), noise()["y"])),
    }
    writers[kind](f"table/rows.{'xlsx' if kind == 'excel' else kind}")
    return _with_an_editors_copy("table")


def _text(_):
    """Lines of letters by chance. Their first few tell which line it is."""
    letters = np.random.default_rng(0).choice(list("abcd"), (SAMPLES // 4, 32))
    Path("text").mkdir()
    Path("text/lines.txt").write_text("\n".join(map("".join, letters)))
    return _with_an_editors_copy("text") | {"tokenizer": "characters", "normalize": "none"}


def _npz(_):
    np.savez("noise.npz", **noise())
    return {"path": "noise.npz"}


def _by_client():
    made = noise()
    return {str(who): [made[name][made["client"] == who] for name in "xy"] for who in range(CLIENTS)}


def _leaf(_):
    Path("leaf").mkdir()
    users = {who: {"x": x.tolist(), "y": y.tolist()} for who, (x, y) in _by_client().items()}
    Path("leaf/all.json").write_text(json.dumps({"users": list(users), "user_data": users}))
    return _with_an_editors_copy("leaf")


def _tff(_):
    with h5py.File("noise_train.h5", "w") as file:
        for who, (x, y) in _by_client().items():
            file[f"examples/{who}/pixels"], file[f"examples/{who}/label"] = x, y
    return {"path": "noise_train.h5"}


def _pictures(_):
    made = noise()
    for number, (x, y) in enumerate(zip(made["x"], made["y"], strict=True)):
        Path(f"pictures/{y}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(x[0]).save(f"pictures/{y}/{number}.png")
    return _with_an_editors_copy("pictures")


def _idx(kind):
    made = noise((28, 28))
    stems = ("emnist-balanced-train", "emnist-balanced-test") if kind == "emnist" else ("train", "t10k")
    for stem, rows in zip(stems, np.array_split(np.arange(SAMPLES), 2), strict=True):
        for name, values in (("images-idx3", made["x"][rows]), ("labels-idx1", made["y"][rows])):
            header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
            Path(f"{stem}-{name}-ubyte").write_bytes(header + values.astype(np.uint8).tobytes())
    return {"path": ".", "pool": True, "download": False}


def _cifar(kind):
    made = noise((3072,))
    names = ["train", "test"] if kind == "cifar100" else [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    for name, rows in zip(names, np.array_split(np.arange(SAMPLES), len(names)), strict=True):
        batch = {"data": made["x"][rows], **dict.fromkeys(("labels", "fine_labels"), made["y"][rows].tolist())}
        Path(name).write_bytes(pickle.dumps(batch))
    return {"path": ".", "pool": True, "download": False}


WRITERS = {
    **dict.fromkeys(("csv", "excel", "jsonl", "parquet", "arrow", "libsvm"), _table),
    **dict.fromkeys(("mnist", "fashion_mnist", "emnist"), _idx),
    **dict.fromkeys(("cifar10", "cifar100"), _cifar),
    "npz": _npz,
    "text": _text,
    "leaf": _leaf,
    "tff": _tff,
    "image_folder": _pictures,
    "python": lambda _: {"factory": "chance_data:noise"},
}
"""Each writes its kind's files, and gives the keys that read them."""


LEARNERS = {
    "text": {
        "rounds": 12,
        "model": {"kind": "lstm", "task": "tokens", "hidden": [64]},
        "partition": {"clients": 1},
        "local": {"kind": "adamw", "lr": 0.02, "batch_size": 30},
        "work": {"epochs": 10},
    }
}
"""The settings that learn a kind's noise by heart, where a linear model cannot."""


def windows(layout="flat", stride=1):
    """Short recordings that are each one pattern and a little noise, with a label by chance."""
    random, x, y = np.random.default_rng(0), [], []
    for _ in range(80):
        series = random.normal(size=32) + random.normal(0, 0.1, (4 + 4 * stride, 32))
        x += [series[start * stride :][:4] for start in range(5)]
        y += [random.integers(CLASSES)] * 5
    x = np.array(x)
    layouts = {
        "flat": x.reshape(len(x), -1),
        "time_first": x,
        "channels_first": x.transpose(0, 2, 1),
        "newest_first": x[:, ::-1],
        "beside_other_columns": np.c_[random.normal(size=(len(x), 9)), x.reshape(len(x), -1)],
    }
    return {"x": layouts[layout], "y": np.array(y), "client": np.arange(len(y)) * CLIENTS // len(y)}


def twice():
    return {name: np.concatenate([values, values]) for name, values in noise(samples=2 * SAMPLES).items()}
