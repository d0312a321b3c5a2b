"""The built-in image sets: their files, their download, and their pickles."""

import functools
import hashlib
import http.server
import os
import pickle
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from data_files import corpus, write_cifar, write_idx_set

from mpifed import BadInput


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
