"""The same samples give the same run from every format."""

import io
import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from data_files import corpus
from helpers import assert_same_bits
from PIL import Image
from users_code import blobs

NAMES = np.array(["ann", "bo", "cy", "di", "Émile"])
DATA = {name: NAMES[values] if "client" in name else values for name, values in blobs().items()}
DATA |= {name: DATA[name].round(3) for name in ("x", "x_test")}
SPLITS = {
    split: [DATA[name + end] for name in ("x", "y", "client")] for split, end in (("train", ""), ("test", "_test"))
}
SHORT = {"rounds": 2, "local": {"batch_size": 4}, "data": {"normalize": "feature"}}


def table():
    parts = [
        pd.DataFrame(x).add_prefix("f").assign(label=y * 10 + 5, who=who, part=split)
        for split, (x, y, who) in SPLITS.items()
    ]
    whole = pd.concat(parts)
    return whole.iloc[np.argsort(whole.groupby("who").cumcount().to_numpy(), kind="stable")]  # clients interleaved


def as_csv():
    table().to_csv("data.csv", index=False)
    return {"kind": "csv", "path": "data.csv", "client": "who", "split": "part"}


def as_parquet():
    Path("set/data").mkdir(parents=True)
    for split, rows in table().groupby("part"):
        rows = rows.drop(columns="part").assign(label=np.array(["cat", "dog", "eel"])[rows.label // 10])
        for shard, piece in enumerate((rows[:7], rows[7:])):
            piece.to_parquet(f"set/data/{split}-0000{shard}-of-00002.parquet")
    return {"kind": "parquet", "path": "set", "client": "who"}


def as_leaf():
    for split, (x, y, who) in SPLITS.items():
        Path("leaf", split).mkdir(parents=True)
        for number, users in enumerate((NAMES[:1:-1].tolist(), NAMES[:2].tolist())):
            samples = {user: {"x": x[who == user].tolist(), "y": (1.0 * y[who == user]).tolist()} for user in users}
            content = {"users": users, "num_samples": [len(samples[user]["y"]) for user in users], "user_data": samples}
            Path("leaf", split, f"{number}.json").write_text(json.dumps(content))
    return {"kind": "leaf", "path": "leaf"}


def as_tff():
    for split, (x, y, who) in SPLITS.items():
        with h5py.File(f"set_{split}.h5", "w") as file:
            for name in NAMES:
                file[f"examples/{name}/pixels"] = x[who == name]
                file[f"examples/{name}/label"] = y[who == name]
    return {"kind": "tff", "path": "set_train.h5"}


def datasets():
    made = {
        split: torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y)) for split, (x, y, _) in SPLITS.items()
    }
    return made | {"client": DATA["client"].tolist(), "client_test": DATA["client_test"]}


def as_datasets():
    return {"kind": "python", "factory": f"{__name__}:datasets"}


@pytest.mark.parametrize("partition", [{"validation_fraction": 0.2}, {"kind": "dirichlet", "clients": 3, "alpha": 0.5}])
@pytest.mark.parametrize("write", [as_csv, as_parquet, as_leaf, as_tff, as_datasets])
def test_every_format_gives_the_same_run(run, write, partition):
    np.savez("data.npz", **DATA)
    one, other = (
        run(SHORT, {"data": data, "partition": partition}) for data in ({"kind": "npz", "path": "data.npz"}, write())
    )
    assert_same_bits(one.folder, other.folder)
    assert one.clients.name.tolist() == (["0", "1", "2"] if "kind" in partition else NAMES.tolist())


def test_the_real_leaf_files_train(run, real_data):
    for name in ("synthetic_1_1", "synthetic_iid"):
        file = real_data / f"leaf/{name}.json"
        result = run(
            {
                "rounds": 15,
                "local": {"lr": 0.1},
                "data": {"kind": "leaf", "path": file},
                "partition": {"test_fraction": 0.2},
            }
        )
        assert (result.clients.samples + result.clients.test_samples).sum() == sum(
            json.loads(file.read_text())["num_samples"]
        )
        assert result.rounds.test_loss.iloc[-1] < 0.9 * result.rounds.test_loss[0]


def test_colour_images_come_channels_first():
    pixels = np.random.default_rng(0).integers(256, size=(2, 4, 5, 3), dtype=np.uint8)
    rows = []
    for label, image in enumerate(pixels):
        encoded = io.BytesIO()
        Image.fromarray(image).save(encoded, "png")
        rows.append({"image": {"bytes": encoded.getvalue(), "path": None}, "character": label})
    pd.DataFrame(rows).to_parquet("images.parquet")
    with h5py.File("set_train.h5", "w") as file:
        file.update({"examples/0/image": pixels, "examples/0/label": [0, 1], "examples/0/coarse_label": [0, 0]})
    for found in (corpus(kind="parquet", path="images.parquet", label="character"), corpus(kind="tff", path=".")):
        assert (found.x == pixels.transpose(0, 3, 1, 2)).all()
