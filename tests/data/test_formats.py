"""The files that users bring."""

import functools
import hashlib
import http.server
import io
import json
import os
import pickle
import threading
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from data_files import cache_entry, corpus, write_cifar, write_idx_set
from helpers import assert_same_bits
from PIL import Image
from users_code import blobs

from mpifed import BadInput
from mpifed.data.corpus import open_corpus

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
                file[f"examples/{name}/pixels"], file[f"examples/{name}/label"] = x[who == name], y[who == name]
    return {"kind": "tff", "path": "set_train.h5"}


def datasets():
    made = {
        split: torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y)) for split, (x, y, _) in SPLITS.items()
    }
    return made | {"client": DATA["client"].tolist(), "client_test": DATA["client_test"]}


def as_datasets():
    return {"kind": "python", "factory": "test_formats:datasets"}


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


def test_the_real_mnist_trains(run, real_data):
    result = run(
        {"rounds": 2, "data": {"kind": "mnist", "path": real_data / "mnist"}, "partition": {"test_fraction": 0.1}}
    )
    assert result.config["partition"]["kind"] == "iid"
    assert result.rounds[["test_accuracy", "central_accuracy"]].iloc[-1].min() > 0.85
    with h5py.File(result.folder / "checkpoint.h5") as file:  # MNIST's well-known moments
        assert [file["input_mean"][()].item(), file["input_deviation"][()].item()] == pytest.approx(
            [0.1307, 0.3081], abs=5e-4
        )


def test_emnist_is_turned_upright():
    images = write_idx_set("here/EMNIST/raw", ["emnist-letters-train", "emnist-letters-test"])
    found = corpus(kind="emnist", split="letters", path="here")
    assert (found.x[:6, 0] == images.transpose(0, 2, 1)).all() and found.classes == [1, 2, 3]


def test_downloading_and_a_truncated_download(monkeypatch):
    from torchvision.datasets import MNIST

    images = write_idx_set("server", ["train", "t10k"])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="server")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        monkeypatch.setattr(
            MNIST,
            "resources",
            [(file.name, hashlib.md5(file.read_bytes()).hexdigest()) for file in Path("server").iterdir()],
        )
        assert (corpus(kind="mnist", path="fetched").x[:6, 0] == images).all()
        os.truncate("server/train-images-idx3-ubyte.gz", 100)
        with pytest.raises(BadInput, match="mpifed prepare"):
            corpus(kind="mnist", path="cut")
        server.shutdown()
    with pytest.raises(BadInput, match=r"Cannot read .*train-images.*download it again"):
        corpus(kind="mnist", path="server")
    with pytest.raises(BadInput, match="lacks train-images"):
        corpus(kind="mnist", path="nowhere", download=False)


@pytest.mark.parametrize(("kind", "protocol", "training"), [("cifar10", 2, 50), ("cifar100", 5, 10)])
def test_cifar(kind, protocol, training):
    pixels = write_cifar("here", kind, protocol=protocol)
    found = corpus(kind=kind, path="here")
    assert np.bincount(found.split).tolist() == [training, 0, 10]
    assert found.x[3, 1, 2, 5] == pixels[3, 1024 + 2 * 32 + 5]
    assert "not the official" in found.notes[0]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_no_pickle_runs_code(run):
    write_cifar("here")
    Path("here/cifar-10-batches-py/test_batch").write_bytes(pickle.dumps({"data": Trap()}))
    np.savez("data.npz", x=np.array([Trap()]), y=[0])
    torch.save({"weight": Trap()}, "start.pt")
    for settings in (
        {"data": {"kind": "cifar10", "path": "here"}},
        {"data": {"kind": "npz", "path": "data.npz"}},
        {"model": {"init": "start.pt"}},
    ):
        with pytest.raises(BadInput, match="Cannot read"):
            run(settings)
    assert not Path("sprung").exists()


def test_colour_images_come_channels_first():
    pixels, rows = np.random.default_rng(0).integers(256, size=(2, 4, 5, 3), dtype=np.uint8), []
    for label, image in enumerate(pixels):
        Image.fromarray(image).save(encoded := io.BytesIO(), "png")
        rows.append({"image": {"bytes": encoded.getvalue(), "path": None}, "character": label})
    pd.DataFrame(rows).to_parquet("images.parquet")
    with h5py.File("set_train.h5", "w") as file:
        file["examples/0/image"], file["examples/0/label"], file["examples/0/coarse_label"] = pixels, [0, 1], [0, 0]
    for found in (corpus(kind="parquet", path="images.parquet", label="character"), corpus(kind="tff", path=".")):
        assert (found.x == pixels.transpose(0, 3, 1, 2)).all()


def test_integer_ids_sort_as_numbers():
    Path("data.csv").write_text("a,label,who\n1,x,10\n2,y,9\n3,x,100\n")
    assert corpus(kind="csv", path="data.csv", client="who").owner.tolist() == [1, 0, 2]


def test_a_changed_file_is_noticed_and_an_unchanged_one_is_not_read_again():
    experiment = {"data": {"kind": "npz", "path": "data.npz"}}
    np.savez("data.npz", x=[1.0, 2.0], y=[0, 1])
    written = (first := cache_entry(experiment)).stat().st_ino
    assert cache_entry(experiment).stat().st_ino == written
    before = Path("data.npz").stat()
    np.savez("data.npz", x=[1.0, 3.0], y=[0, 1])
    os.utime("data.npz", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [open_corpus(entry).x[1, 0] for entry in (first, cache_entry(experiment))] == [2, 3]


@pytest.mark.parametrize(
    ("arrays", "reason"),
    [
        ({"x": [[1, 2], [3, np.nan]], "y": [0, 1]}, r"data.npz, x, sample 1: input \[1\] is nan"),
        ({"x": [1e300, 1], "y": [0, 1]}, "not a finite float32"),
        ({"x": [1, 2], "labels": [0, 1]}, "lacks y"),
        ({"x": [1, 2], "y": [0, 1, 1]}, "one label a sample"),
        ({"x": [1, 2], "y": [0, 0.5]}, "sample 1: the label 0.5 is no class"),
        ({"x": [1, 2, 3], "y": ["0", "NA", "1"]}, "sample 1: the label 'NA'"),
        ({"x": [1, 2], "y": [1, 1]}, "at least two classes"),
        ({"x": ["a", "b"], "y": [0, 1]}, "not all numbers"),
        ({"x": [1, 2], "y": [0, 1], "x_test": [[1, 2]], "y_test": [0]}, "x_test, sample 0: the inputs have shape"),
        ({"x": [1, 2], "y": [0, 1], "client": [0]}, "client ids of shape"),
        ({"x": [], "y": []}, "no training samples"),
    ],
)
def test_bad_samples_are_refused_by_place(arrays, reason):
    np.savez("data.npz", **arrays)
    with pytest.raises(BadInput, match=reason):
        corpus(kind="npz", path="data.npz")


def test_shards_are_split_by_any_word_of_their_name_and_joined_by_column_name():
    rows = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0], "label": [0, 1]})
    rows.to_parquet("Train_0.parquet")
    rows[["label", "b", "a"]].to_parquet("my_test.parquet")
    found = corpus(kind="parquet", path=".")
    assert found.x.tolist() == [[1, 3], [2, 4]] * 2 and found.split.tolist() == [0, 0, 2, 2]


def test_a_very_wide_csv():
    pd.DataFrame(np.full((2, 9000), 1 / 3)).assign(label=[0, 1]).to_csv("wide.csv", index=False)
    assert corpus(kind="csv", path="wide.csv").x.shape == (2, 9000)
