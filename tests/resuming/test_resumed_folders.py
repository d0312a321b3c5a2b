"""Resuming a folder that holds the same run, another one, or damaged files."""

import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from cases import ALGORITHMS, BLOBS
from helpers import MPIFED, SMALL, assert_same_bits, call, contents, on_ranks, require, saved_round, words
from refusals import assert_refused
from users_code import blobs

from mpifed import BadInput
from mpifed.cli.main import main

EVERY_ROUND = {"run": {"checkpoint_rounds": 1}}


def flip_a_byte(file):
    with h5py.File(file) as content:
        dataset = content["model/weight" if "model" in content else "updates/loss"].id
        place = dataset.get_offset() or dataset.get_chunk_info(0).byte_offset
    content = bytearray(Path(file).read_bytes())
    content[place] ^= 1
    Path(file).write_bytes(content)


def test_more_rounds_extend_a_finished_run(run):
    sparse = {"run": {"eval_every": 2}}
    run(SMALL, sparse, out="out")
    assert_same_bits(run(SMALL, sparse, {"rounds": 6}, out="out").folder, run(SMALL, sparse, {"rounds": 6}).folder)


def test_a_finished_run_is_left_alone(run):
    before = contents(run(SMALL, out="out").folder)
    assert contents(run(SMALL, out="out").folder) == before


def test_paths_and_run_settings_may_change(run):
    np.savez("here.npz", **blobs())
    run({"rounds": 1, "data": {"kind": "npz", "path": "here.npz"}}, out="out")
    Path("here.npz").rename("there.npz")
    result = run({"rounds": 2, "data": {"kind": "npz", "path": "there.npz"}, "run": {"engine": "single"}}, out="out")
    assert [launch["after_round"] for launch in result.launches] == [0, 1]


def test_another_experiment_is_refused(run):
    run(SMALL, out="out")
    assert_refused(
        run, "seed is 0 there and 1 here, local.lr is 0.01 there and 0.5 here", SMALL, {"seed": 1, "local": {"lr": 0.5}}
    )
    assert_refused(run, "run.dtype", SMALL, {"run": {"dtype": "float64"}})
    assert_refused(run, "has reached round 3", SMALL, {"rounds": 2})


def test_changed_files_are_refused(run):
    settings = {"rounds": 1, "data": {"kind": "npz", "path": "data.npz"}, "clock": {"devices": "devices.csv"}}
    np.savez("data.npz", **blobs())
    Path("devices.csv").write_text("step_seconds\n1\n")
    run(settings, out="out")
    Path("devices.csv").write_text("step_seconds\n2\n")
    assert_refused(run, "clock.devices has changed", settings, {"rounds": 2})
    np.savez("data.npz", **blobs(scale=1.001))
    assert_refused(run, "the data has changed", settings, {"rounds": 2})


@pytest.mark.parametrize("damage", [flip_a_byte, lambda file: os.truncate(file, 3000), os.remove])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(run, caplog, damage):
    run(SMALL, EVERY_ROUND, out="out")
    damage("out/checkpoint.h5")
    resumed = run(SMALL, {"rounds": 5}, out="out")
    assert "the one before, of round 2" in caplog.text
    assert_same_bits(resumed.folder, run(SMALL, {"rounds": 5}).folder)
    assert resumed.timings["round"].tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("files", "damage", "reason"),
    [
        (["checkpoint.h5", "checkpoint.previous.h5"], flip_a_byte, "checksum does not match"),
        (["checkpoint.h5", "checkpoint.previous.h5"], os.remove, "no checkpoint"),
        (["trace.h5"], flip_a_byte, "trace.h5 is damaged"),
        (["trace.h5"], os.remove, "lacks the trace"),
    ],
)
def test_damage_beyond_repair_is_refused(run, files, damage, reason):
    run(SMALL, out="out")
    for file in files:
        damage(f"out/{file}")
    assert_refused(run, reason, SMALL, {"rounds": 5})


@pytest.mark.parametrize("file", ["trace.h5", "checkpoint.h5"])
def test_a_newer_format_is_refused(run, file):
    run(SMALL, out="out")
    with h5py.File(f"out/{file}", "r+") as content:
        content.attrs["format_version"] = 99
    assert_refused(run, "format version 99.*Upgrade", SMALL, {"rounds": 5})


def test_an_unwritable_folder_is_refused(run):
    Path("file").touch()
    with pytest.raises(BadInput, match=r"Cannot write to .*file/out"):
        run(SMALL, out="file/out")


@pytest.mark.mpi
def test_a_full_disk_loses_nothing(run, tmp_path):
    Path("disk").mkdir()
    require(
        not subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode,
        "needs root to mount a small disk",
    )
    settings = (
        BLOBS,
        ALGORITHMS["scaffold"],
        EVERY_ROUND,
        {"model": {"hidden": [5000]}, "cohort": {"size": 1}, "rounds": 9},
    )
    script = 'mount -t tmpfs -o size=3200k none disk; "$@"; status=$?; cp -r disk/out out; exit $status'
    job = on_ranks(2, *MPIFED, "run", *words(*settings), "--out", "disk/out")
    errors = call(["unshare", "--mount", "sh", "-c", script, "sh", *job], status=1).stderr
    assert errors.count("No space left on device") == 1 and "Traceback" not in errors
    assert saved_round("out") > 0
    assert_same_bits(run(*settings, out="out").folder, run(*settings).folder)


def test_every_column_explains_itself(run):
    with h5py.File(run(SMALL).folder / "trace.h5", "r") as file:
        assert set(file) == {"rounds", "updates", "clients", "timings"} and file.attrs["format_version"] == 2
        for table in file.values():
            assert len({len(column) for column in table.values()}) == 1
            assert all(column.attrs["description"] and column.attrs["unit"] for column in table.values())


def test_a_cure_is_in_the_terms_of_its_reader_and_a_name_stays_as_it_is(run, capsys):
    folder = "a --out b"
    run(SMALL, out=folder)
    with pytest.raises(BadInput, match=r"a --out b holds .* another out=, or start again with overwrite=True\.$"):
        run(SMALL, {"seed": 1}, out=folder)
    assert main(["run", *words(SMALL), "seed=1", "--out", folder]) == 2
    assert "another --out, or start again with --overwrite." in capsys.readouterr().err
