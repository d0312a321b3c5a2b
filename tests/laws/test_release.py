"""What earlier releases computed and stored, against what this one does."""

import shutil
from fnmatch import fnmatch
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from cases import BLOBS, EVERY_CASE, FLOAT64, RARE_WORDS, SINCE_THE_FIRST_RELEASE, STORED_FILES
from corrected import CORRECTED
from helpers import TESTS, assert_close, checkpointed, datasets
from stored_runs import SAMPLES, settings_of

import mpifed
from mpifed.reporting.series import load_series

RELEASE = TESTS / "release_1_0"
SCHEDULE = {
    *(f"rounds/{name}" for name in ("round", "sim_time", "participants")),
    *(f"updates/{name}" for name in ("round", "client", "status", "steps", "batch_size", "staleness", "start_time")),
    *(f"updates/{name}_seconds" for name in ("download", "compute", "link", "idle")),
    *(f"updates/bytes_{way}" for way in ("up", "down")),
}
WITH_BUFFERS = ("buffers", "client_buffers", "buffered_buffers")
STORED = [
    *(TESTS / "format_v1" / name for name in ("scaffold", "buffered")),
    *(RELEASE / name for name in WITH_BUFFERS),
    *(TESTS / "format_v2" / name for name in ("client_buffers", "buffered_buffers", "private_personal", "robust")),
]


def first_releases(name):
    with np.load(RELEASE / "results.npz") as file:
        return {path.partition("/")[2]: file[path] for path in file if path.startswith(f"{name}/")}


def second_releases(name):
    with np.load(STORED_FILES / "results.npz") as file:
        paths, sizes = zip(*(line.decode().split() for line in file[f"{name}/listing"]), strict=True)
        return dict(zip(paths, np.split(file[f"{name}/values"], np.cumsum(list(map(int, sizes)))[:-1]), strict=True))


def assert_as_released(result, name, release=first_releases):
    found = datasets(result.folder / "trace.h5", "rounds", "updates")
    found |= {f"model/{key}": values for key, values in result.model.items()}
    pinned = release(name)
    assert result.status == "finished" and pinned.keys() >= SCHEDULE
    for path, values in pinned.items():
        if any(fnmatch(path, pattern) for pattern in CORRECTED.get(name, ())):
            continue
        tolerance = 0 if path in SCHEDULE else 1e-9
        scale = 1e-12 * bool(tolerance)  # one case has variances of 1e12
        scale = 1e-12 if release is second_releases else scale  # its random speeds go through the CPU's own exp
        np.testing.assert_allclose(found[path].ravel(), values.ravel(), rtol=scale, atol=tolerance, err_msg=path)


@pytest.mark.parametrize("name", EVERY_CASE)
def test_every_case_gives_the_releases_numbers(run, name):
    assert_as_released(run(BLOBS, EVERY_CASE[name], FLOAT64), name)


@pytest.mark.parametrize("name", SINCE_THE_FIRST_RELEASE)
def test_every_later_case_gives_the_second_releases_numbers(run, name):
    assert_as_released(run(*SINCE_THE_FIRST_RELEASE[name], FLOAT64), name, second_releases)


@pytest.mark.parametrize("name", ["table_held_out", "words_held_out", "next_characters"])
def test_a_run_that_the_second_release_stopped_ends_as_it_did_there(run, name):
    shutil.copytree(STORED_FILES / name, "out")
    resumed = run(*SINCE_THE_FIRST_RELEASE[name], FLOAT64, out="out")
    assert resumed.launches[-1]["after_round"] == 2
    assert_as_released(resumed, name, second_releases)


def test_a_stopped_run_keeps_the_vocabulary_that_it_had(run):
    shutil.copytree(STORED_FILES / "rare_words", "out")
    resumed, fresh = run(BLOBS, RARE_WORDS, FLOAT64, out="out"), run(BLOBS, RARE_WORDS, FLOAT64)
    with np.load(STORED_FILES / "rare_words.npz") as released:
        assert_close(resumed.model, dict(released), 1e-9)
    assert sum(map(np.size, fresh.model.values())) < sum(map(np.size, resumed.model.values()))


@pytest.mark.parametrize("name", WITH_BUFFERS)
def test_a_run_that_the_release_stopped_ends_as_it_did_there(run, name):
    shutil.copytree(RELEASE / name, "out")
    assert_as_released(run(settings_of("out"), out="out"), name)


@pytest.mark.parametrize("stored", STORED, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_stored_runs_open_resume_and_join_new_ones(run, caplog, stored):
    """They were stopped after round 2 of 4, and are never written again."""
    trace = mpifed.read_trace(stored)
    assert (trace.status, len(trace.rounds), len(trace.timings)) == ("stopped", 3, 2)
    shutil.copytree(stored, "out")
    resumed, fresh = run(settings_of(stored), out="out"), run(settings_of(stored))
    assert (
        resumed.updates[trace.updates.columns][: len(trace.updates)].equals(trace.updates)
        and "has changed" not in caplog.text
    )
    assert resumed.launches[-1]["engine"] == trace.launches[0]["engine"]
    assert_close(resumed.model, fresh.model, 1e-6)  # another CPU may round otherwise
    found, expected = (datasets(result.folder / "trace.h5", "rounds", "updates") for result in (resumed, fresh))
    for path in expected.keys() & {"rounds/bytes_in_flight", "rounds/joules_in_flight"}:
        expected[path][:3] = np.nan  # no earlier release measured these
    assert_close(found, expected, 1e-5, unmeasured=True)

    other_seed = run(settings_of(stored), {"seed": 1})
    shutil.copytree(stored, "old")
    with h5py.File("old/trace.h5", "r+") as file:  # only the data's place has changed since
        file.attrs["config"] = file.attrs["config"].replace(trace.config["data"]["path"], str(SAMPLES))
    series, _ = load_series([Path("old"), other_seed.folder])
    assert [len(one.runs) for one in series] == [2]
    shutil.move(other_seed.folder, "old/new")
    assert [name for name in mpifed.read_runs("old") if "." in name or name == "seed"] == ["seed"]


def test_a_stored_run_in_parts_resumes(run, caplog):
    """Two ranks were killed in round 3 of 4, when the trace had no round yet."""
    shutil.copytree(stored := TESTS / "format_v2/killed_in_parts", "out")
    assert len(mpifed.read_trace(stored).rounds) == 1
    resumed, fresh = run(settings_of(stored), out="out"), run(settings_of(stored))
    assert resumed.launches[-1]["after_round"] == 2 and resumed.timings["rank"].tolist() == [0, 1, 0, 1, 0, 0]
    # That release kept no best personal models.
    assert "Round 0 is the best so far for the personal models, and was not kept" in caplog.text
    expected = {path: values for path, values in checkpointed(fresh.folder).items() if "best_personal" not in path}
    assert_close(checkpointed("out") | {"in_flight": 0}, expected | {"in_flight": 0}, 1e-6)
    tables = (datasets(result.folder / "trace.h5", "rounds", "updates") for result in (resumed, fresh))
    assert_close(*tables, 1e-5, unmeasured=True)


@pytest.mark.parametrize(
    "name", ["hierarchy", "gossip", "clusters", "compass_ca2fl", "asynchronous_diloco", "periodic_fedrolex"]
)
@pytest.mark.parametrize("after_round", [0, 4], ids=["afresh", "resumed"])
def test_a_run_of_the_third_release_ends_as_it_did_there(run, name, after_round):
    stored = TESTS / "release_2_0" / name
    trace = mpifed.read_trace(stored)
    assert (trace.status, len(trace.rounds)) == ("stopped", 5)
    if after_round:
        shutil.copytree(stored, "out")
    result = run(trace.config, {"data": {"path": stored.with_name("samples.csv")}}, out="out")
    assert result.launches[-1]["after_round"] == after_round
    for table in ("rounds", "updates"):
        released = pd.read_csv(stored / f"{table}.csv")
        np.testing.assert_allclose(getattr(result, table)[released.columns], released, rtol=1e-12, atol=1e-9)
