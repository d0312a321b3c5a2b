"""Data that could be misread in silence: it is read rightly, gets a warning, or is refused with its true cause."""

import collections
import io
import json
import logging
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from helpers import MPIFED, ROOT, assert_same_bits, call, cli, run_script, words
from PIL import Image
from pyarrow import parquet
from users_code import blobs

from mpifed import BadInput

ONE = {"rounds": 1}
X = np.random.default_rng(0).normal(size=(64, 3))
Y = (X[:, 0] > 0) * 1


def csv(text, **more):
    Path("data.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return ONE | {"data": {"kind": "csv", "path": "data.csv", **more}, "partition": {"clients": None if more else 2}}


def labels_of(result):
    with h5py.File(result.folder / "checkpoint.h5") as file:
        return json.loads(file.attrs["labels"])


def warnings_in(caplog):
    return " ".join(record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING)


def test_a_label_obeys_the_rules_for_numbers(run):
    mse = {"model": {"loss": "mse"}}
    with pytest.raises(BadInput, match="line 3: '1,500' may be a decimal or thousands"):
        run(csv('size,label\n1,950\n2,"1,500"\n'), mse)
    with pytest.raises(BadInput, match=r"line 3: '1,5' has a comma, but '0\.5'"):
        run(csv("size;label\n0.5;9\n2;1,5\n"), mse)
    with pytest.raises(BadInput, match="sample 1: '1,500' may be"):
        run(ONE, mse, data=lambda: {"x": X[:2], "y": ["950", "1,500"]})
    told_by_another_column = run(csv("size;label\n0,5;9\n2;1,500\n"), mse)
    assert_same_bits(told_by_another_column.folder, run(csv("size,label\n0.5,9\n2,1.5\n"), mse).folder)


@pytest.mark.parametrize("marker", [-1, -100])
def test_unlabelled_test_samples_are_left_out(run, caplog, marker):
    half = np.where(np.arange(64) % 2, marker, Y)
    result = run(ONE, data=lambda: {"x": X, "y": Y, "x_test": X, "y_test": half})
    assert f"x_test, sample 1: {marker} means that there is no label" in warnings_in(caplog)
    clean = run(ONE, data=lambda: {"x": X, "y": Y, "x_test": X[::2], "y_test": Y[::2]})
    assert_same_bits(result.folder, clean.folder)


def test_the_ignored_label_is_no_class_and_minus_one_may_be(run, caplog):
    assert labels_of(run(ONE, data=lambda: {"x": X, "y": 2 * Y - 1})) == [-1, 1] and not warnings_in(caplog)
    result = run(ONE, data=lambda: {"x": X, "y": np.where(np.arange(64) < 10, -100, Y)})
    assert labels_of(result) == [0, 1] and result.clients.samples.sum() == 54


def test_a_negative_class_label_is_no_class(run):
    described = {"info": {"features": {"label": {"names": ["no", "yes"], "_type": "ClassLabel"}}}}
    table = pa.table({"a": X[:, 0], "label": np.where(np.arange(64) < 4, -1, Y)})
    parquet.write_table(table.replace_schema_metadata({"huggingface": json.dumps(described)}), "train.parquet")
    result = run(ONE, {"data": {"kind": "parquet", "path": "train.parquet"}})
    assert labels_of(result) == [0, 1] and result.clients.samples.sum() == 60


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("a,label\n1,cat\n2,dog\n3,NA\n4,cat\n5,?\n", "line 4: ?, NA means that there is no label"),
        ("a,label\n1,very good\n2,very_good\n3,bad\n", "line 3: 'very good' and 'very_good' are taken for one"),
    ],
    ids=lambda value: value[:20],
)
def test_doubtful_columns_get_a_warning_at_every_launch(run, caplog, text, warning):
    settings = csv(text)
    for _ in range(2):
        caplog.clear()
        run(settings)
        assert warning in warnings_in(caplog)


def test_a_clean_table_gets_no_warning(run, caplog):
    run(csv("acid,valid,site,label\n1,2,a,cat\n2,1,A,dog\n", client="site"))
    assert not warnings_in(caplog)


def test_a_label_that_only_the_test_set_has_gets_a_warning(run, caplog):
    run(ONE, data=lambda: {"x": X, "y": Y, "x_test": X, "y_test": Y + 1})
    assert "no training sample has the label 2" in warnings_in(caplog)


def test_only_the_training_split_is_trained_on(run, caplog):
    Path("shards").mkdir()
    for split, rows in (("train", 32), ("eval", 8), ("unsupervised", 20)):
        pd.DataFrame({"a": X[:rows, 0], "label": Y[:rows]}).to_parquet(f"shards/{split}-00000-of-00001.parquet")
    result = run(ONE, {"data": {"kind": "parquet", "path": "shards"}})
    assert result.clients.samples.sum() == 32 and result.rounds.test_loss.notna().all()
    assert "Left out of" in caplog.text and "unsupervised-00000" in caplog.text


def test_leaf_files_side_by_side_keep_their_splits(run):
    for split, rows in (("train", 9), ("test", 4)):
        samples = {"a": {"x": X[:rows].tolist(), "y": Y[:rows].tolist()}}
        Path(f"data_{split}_9.json").write_text(json.dumps({"users": ["a"], "user_data": samples}))
    clients = run(ONE, {"data": {"kind": "leaf", "path": "."}}).clients
    assert (clients.samples[0], clients.test_samples[0]) == (9, 4)


def test_the_test_set_of_tffs_cifar100_is_common(run):
    pixels = np.random.default_rng(0).integers(256, size=(4, 2, 2, 3), dtype=np.uint8)
    for split, clients in (("train", 3), ("test", 2)):
        with h5py.File(f"fed_cifar100_{split}.h5", "w") as file:
            for client in range(clients):
                for name, values in {"image": pixels, "label": [0, 1, 0, 1], "coarse_label": [0] * 4}.items():
                    file[f"examples/{client}/{name}"] = values
    result = run(ONE, {"data": {"kind": "tff", "path": "."}})
    assert not result.clients.test_samples.any() and result.rounds.test_loss.notna().all()


def test_text_in_an_unknown_encoding_is_refused(run):
    with pytest.raises(BadInput, match="Save it as UTF-8"):
        run(csv("a,label\n1,猫、\n2,犬。\n".encode("shift_jis")))


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [0, pytest.param(3, marks=pytest.mark.mpi)])
@pytest.mark.parametrize("damaged", ["x.npy", "y.npy"])
def test_a_zeroed_stretch_in_the_cache_is_noticed_on_resuming(tmp_path, ranks, damaged):
    np.savez("data.npz", **blobs())
    command = (
        "run",
        *words({"rounds": 2, "data": {"kind": "npz", "path": "data.npz"}}, {"run": {"engine": "single"}}),
        "--out",
    )
    cache = {"MPIFED_CACHE": str(tmp_path / "cache")}
    cli(*command, "out", "--stop-after", 1, status=75, **cache)
    with next(tmp_path.glob(f"cache/npz-*/{damaged}")).open("r+b") as file:
        file.seek(200)
        file.write(bytes(300))
    assert cli(*command, "out", ranks=ranks, **cache).stderr.count("so it is converted again") == 1
    cli(*command, "clean")
    assert_same_bits("out", "clean")


def test_bfloat16_data(run):
    x = torch.tensor(X).bfloat16()
    expected = run(ONE, data=lambda: {"x": x.float(), "y": Y}).folder
    for made in ({"x": x, "y": Y}, {"x": list(x), "y": Y}, {"train": list(zip(x, Y, strict=True))}):
        assert_same_bits(run(ONE, data=lambda made=made: made).folder, expected)


@pytest.mark.parametrize(("classes", "clients", "each"), [(100, 20, 10), (10, 5, 2)])
def test_few_clients_with_many_labels_each_cover_the_classes(run, classes, clients, each):
    partition = {"partition": {"kind": "labels", "clients": clients, "per_client": each}}
    result = run(ONE, partition, data=lambda: {"x": np.ones((4000, 2)), "y": np.arange(4000) % classes})
    for client, counts in enumerate(result.clients.label_counts):
        assert np.flatnonzero(counts).tolist() == [(client * each + k) % classes for k in range(each)]


@pytest.mark.parametrize("kind", [collections.OrderedDict, lambda entries: collections.defaultdict(dict, entries)])
def test_fedscales_traces_in_other_kinds_of_dict(kind):
    written = []
    for make in (dict, kind):
        entries = {1: make({"active": [0, 50], "inactive": [30, 60], "finish_time": 100})}
        Path("trace").write_bytes(pickle.dumps(make(entries)))
        run_script(ROOT / "jobs/fedscale_to_csv.py", "--behaviour", "trace", "--clients", 2)
        written.append(Path("availability.csv").read_text())
        Path("availability.csv").unlink()
    assert written[0] == written[1]


def images_as_parquet(folder, shards):
    Path(folder).mkdir()
    for shard, images in enumerate(shards):
        rows = []
        for label, image in enumerate(images):
            encoded = io.BytesIO()
            image.save(encoded, "png")
            rows.append({"image": {"bytes": encoded.getvalue()}, "label": label})
        pd.DataFrame(rows).to_parquet(f"{folder}/train-{shard}.parquet")
    return ONE | {"data": {"kind": "parquet", "path": folder, "normalize": "channel"}, "partition": {"clients": 2}}


def test_grey_images_among_coloured_ones(run):
    colour = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 5, 3), dtype=np.uint8))
    mixed, converted = (
        run(images_as_parquet(name, [[grey, grey], [colour, grey]]))
        for name, grey in (("mixed", colour.convert("L")), ("converted", colour.convert("L").convert("RGB")))
    )
    assert_same_bits(mixed.folder, converted.folder)


def test_images_of_16_bits_are_not_clipped(run):
    images = [Image.fromarray(np.full((4, 4), value, np.uint16)) for value in (1000, 3000)]
    with h5py.File(run(images_as_parquet("deep", [images])).folder / "checkpoint.h5") as file:
        assert file["input_mean"][()].item() == 2000


def test_one_hot_labels_are_named_as_such(run):
    with pytest.raises(BadInput, match=r"one-hot.*argmax"):
        run(ONE, data=lambda: {"x": X, "y": np.eye(2)[Y]})


def test_an_npz_beyond_memory_is_not_called_damaged():
    # This is numpy.savez_compressed at its quickest level.
    with zipfile.ZipFile("data.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, values in {"x": np.zeros((2, 2**29), np.int8), "y": np.arange(2)}.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, values)
    script = (
        "import resource, sys, psutil, mpifed.api.running; from mpifed.cli.main import main;"
        "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29, -1));"
        "sys.exit(main(['prepare', 'data.kind=npz', 'data.path=data.npz']))"
    )
    errors = call([MPIFED[0], "-c", script], status=2).stderr
    assert "does not fit in memory" in errors and "Save it again" not in errors
