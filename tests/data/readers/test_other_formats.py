"""LIBSVM text, plain text, the layouts of npz files, and formats that are not read."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from data_files import corpus
from helpers import assert_close, layered
from other_formats import WIDE, as_libsvm, bag_of_words, write_bag_of_words
from table_files import said, write

from mpifed import BadInput
from mpifed.cli.main import main
from mpifed.data.conversion import sparse_inputs
from mpifed.data.federation import federate
from mpifed.data.splits import TEST, TRAIN, VALIDATION

RANDOM = np.random.default_rng(0)
X = np.where(RANDOM.random((40, 9)) < 0.2, RANDOM.normal(size=(40, 9)), 0)
X[0] = 1
X[1] = 0
X[30:, [0, -1]] = 0
Y = np.arange(40) % 2 * 2 - 1
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\n"
LANGUAGE_MODEL = {"kind": "lstm", "task": "tokens"}


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_text_gives_the_arrays_that_it_was_written_from(first):
    write("# A remark\n" + as_libsvm(X[:30], Y[:30], first), "set/a9")
    write(as_libsvm(X[30:], Y[30:], first), "set/a9.t")
    np.savez("set.npz", x=X[:30], y=Y[:30], x_test=X[30:], y_test=Y[30:])
    assert corpus(path="set").digest == corpus(path="set.npz").digest


@pytest.mark.parametrize(
    ("line", "reason"),
    [("1 3:1 2:1", "line 3: .* indices rise"), ("1 2:nan", "line 3: .* no finite"), ("1 6000000:1", "the limit is")],
)
def test_a_wrong_line_of_libsvm_text_is_named(line, reason):
    with pytest.raises(BadInput, match=reason):
        corpus(path=write(f"1 1:1\n\n{line}\n-1 2:1\n", "rows.svm"))


def test_libsvms_sets_are_not_read_twice():
    write(as_libsvm(X[:30], Y[:30], 1), "set/heart")
    write(as_libsvm(X[30:], Y[30:], 1), "set/heart.val")
    assert np.bincount(corpus(path="set").split).tolist() == [30, 10]
    write(as_libsvm(X, Y, 1), "set/heart")
    with pytest.raises(BadInput, match=r"heart\.val is also in heart, .* Train on heart\.tr"):
        corpus(path="set")
    write(as_libsvm(X / 2, Y, 1), "set/heart_scale")
    with pytest.raises(BadInput, match="heart and heart_scale"):
        corpus(path="set")


def test_colours_that_come_last_are_not_taken_for_the_width(run):
    images = RANDOM.random((6, 5, 7, 3), np.float32)
    np.savez("keras.npz", x_train=images, y_train=Y[:6])
    assert (corpus(path="keras.npz").x == images.transpose(0, 3, 1, 2)).all()
    np.savez("plain.npz", x=images, y=Y[:6])
    with pytest.raises(BadInput, match="would crop and flip the colours"):
        run({"data": {"path": "plain.npz", "augment": True}, "partition": {"clients": 2}})


def test_a_saved_model_keeps_its_features(run, capsys):
    """The other file has neither the first index nor the last, and half of its rows have been trained on."""
    data = {"kind": "libsvm", "path": write(as_libsvm(X[:35], Y[:35], 0), "train.svm")}
    run({"rounds": 1, "data": data, "partition": {"clients": 2}}, out="trained")
    write(as_libsvm(X[30:], Y[30:], 0), "other.svm")
    np.savez("other.npz", x=X[30:], y=Y[30:])
    scores = []
    for keys in (["data.path=other.svm"], ["data.kind=npz", "data.path=other.npz"]):
        assert main(["evaluate", "trained", *keys, "--json"]) == 0
        scores.append(json.loads(capsys.readouterr().out))
    assert scores[0] == scores[1]
    start = {"rounds": 1, "model": {"init": "trained"}, "partition": {"clients": 2}}
    assert_close(*(run(start, {"data": {"path": path}}).model for path in ("other.svm", "other.npz")), 0)


@pytest.mark.parametrize("engine", ["compiled", "stacked", "single"])
def test_sparse_rows_train_as_dense_ones_do(run, monkeypatch, engine):
    settings = {
        "rounds": 2,
        "data": {"path": write(as_libsvm(X, Y), "dense.svm"), "normalize": "feature"},
        "partition": {"clients": 2, "test_fraction": 0.3},
        "local": {"batch_size": 4},
        "run": {"engine": engine, "dtype": "float64"},
    }
    dense = run(settings)
    dense_identity = corpus(path="dense.svm").identity
    monkeypatch.setattr(sparse_inputs, "_MOST_DENSE_VALUES", 0)
    sparse = run(settings, {"data": {"path": write(as_libsvm(X, Y), "sparse.svm")}})
    assert_close(dense.model, sparse.model, 1e-12)
    np.testing.assert_allclose(dense.rounds.test_loss, sparse.rounds.test_loss, 1e-12)
    stored = corpus(path="sparse.svm")
    assert not isinstance(stored.x, np.ndarray) and (stored.identity == dense_identity).all()
    np.testing.assert_array_equal(stored.x[::-1][np.arange(40), 1::3], X[::-1, 1::3].astype(np.float32))


def test_wide_rows_stay_sparse_and_their_copies_are_held_out_together():
    twice = [np.concatenate([part, part]) for part in bag_of_words(words=200)]
    wide = corpus(path=write_bag_of_words("wide.svm", *twice))
    assert wide.x.shape == (480, WIDE) and wide.x.nbytes < 10**6
    federation = federate(layered({"partition": {"kind": "iid", "clients": 2, "test_fraction": 0.3}}), wide)
    assert len(federation.test.rows) and not np.isin(federation.test.rows % 240, federation.train.rows % 240).any()


def test_text_is_cut_into_samples():
    write("To be,\r\n  or not\n \n\nto be\n", "plays/much_ado_about_nothing.txt")
    write("O Romeo\n", "plays/romeo.txt")
    write("Two plays", "plays/README.txt")
    for unit, owners in ((None, [0, 0, 0, 1]), ("paragraph", [0, 0, 1]), ("document", [0, 1])):
        found = corpus(LANGUAGE_MODEL, path="plays", tokenizer="characters", sample_by=unit)
        assert found.owner.tolist() == owners and found.names.tolist() == [b"much_ado_about_nothing", b"romeo"]
    for split in ("train", "valid", "test"):
        write(f"to {split}", f"wiki/wiki.{split}.txt")
    found = corpus(LANGUAGE_MODEL, path="wiki")
    assert found.split.tolist() == [TEST, TRAIN, VALIDATION] and not len(found.names)
    packed = corpus(path="plays", tokenizer="characters", pack=True, max_length=8)
    tokens = np.array(packed.encoding["vocabulary"])[packed.x[packed.owner == 0]]
    assert "".join(tokens.ravel()).startswith("To be,\n  or not\n \n\nto be")


def test_medmnist():
    images = RANDOM.integers(256, size=(6, 5, 4, 3), dtype=np.uint8)
    labels = np.arange(6)[:, None] % 2
    np.savez("set.npz", train_images=images[:4], train_labels=labels[:4], val_images=images[4:], val_labels=labels[4:])
    found = corpus(path="set.npz")
    assert (found.x == images.transpose(0, 3, 1, 2)).all() and found.scale == 1 / 255
    assert found.split.tolist() == [TRAIN] * 4 + [VALIDATION] * 2
    np.savez("chest.npz", train_images=images[..., 0], train_labels=np.c_[labels, labels])
    with pytest.raises(BadInput, match="multilabel"):
        corpus(path="chest.npz")
    assert corpus({"task": "multilabel"}, path="chest.npz").x.shape == (6, 1, 5, 4)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_pfllib():
    write("{}", "set/config.json")
    for name, rows in {"train/10": X[:9], "train/2": X[9:30], "test/2": X[30:]}.items():
        Path("set", name).parent.mkdir(exist_ok=True)
        np.savez_compressed(f"set/{name}.npz", data={"x": rows, "y": Y[: len(rows)]})
    found = corpus(path="set")
    assert found.names.tolist() == [b"2", b"10"] and "config.json" in said(found)
    assert (found.x[(found.owner == 0) & (found.split == TEST)] == X[30:].astype(np.float32)).all()
    np.savez("set/test/10.npz", data={"x": MakesAFolder(), "y": Y})
    with pytest.raises(BadInput, match="mkdir is not plain data"):
        corpus(path="set")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("rows.txt", b"% toy\n@RELATION toy\n@attribute label {0,1}\n@data\n1\n", "ARFF.*loadarff"),
        ("rows.csv", b"MATLAB 5.0 MAT-file\0\0", "MATLAB.*loadmat"),
        ("sounds/yes/a.wav", b"RIFF\0\0\0\0WAVE", "audio.*data.factory"),
        ("rows.zip", b"PK\3\4\0", "an archive.*Unpack it"),
        *((name, LFS_POINTER, "a pointer of Git LFS.*git lfs pull") for name in ("set.npz", "set/train.parquet")),
    ],
)
@pytest.mark.parametrize("kind", [{}, {"kind": "csv"}, {"kind": "npz"}, {"kind": "image_folder"}])
def test_a_format_that_is_not_read_is_named(name, content, advice, kind):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    with pytest.raises(BadInput, match=f"holds (an )?{advice}"):
        corpus(path=name.partition("/")[0], **kind)


def test_a_table_without_a_header_is_told_from_one_without_a_label():
    with pytest.raises(BadInput, match="looks like a row of values"):
        corpus(path=write(2 * "5.1,3.5,setosa\n7.0,3.2,versicolor\n", "iris.data"))
    with pytest.raises(BadInput, match="Add or rename it"):
        corpus(path=write("length,2024,species\n7.0,3.2,versicolor\n", "iris.csv"))


def test_the_right_kind_is_named():
    with pytest.raises(BadInput, match=r'holds LIBSVM text, .* Set data.kind = "libsvm"'):
        corpus(kind="csv", path=write(as_libsvm(X, Y), "rows.csv"))
    for name in ("mixed/a.csv", "mixed/b.xlsx"):
        write("", name)
    with pytest.raises(BadInput, match=r"not plain .* Set data.kind"):
        corpus(path="mixed")
