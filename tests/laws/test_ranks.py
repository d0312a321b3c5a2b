"""However a run is launched, stopped and resumed, it gives the same bits."""

import shutil
from pathlib import Path

import h5py
import pytest
from ahead_cases import AHEAD
from capacity_cases import CAPACITY
from cases import BLOBS, CHOICES, EVERY_CASE, NINE, NOISY, PERSONAL, TASKS, UPLOADS
from gossip_cases import GOSSIP
from graph_cases import GRAPHS
from helpers import assert_same_bits, checkpointed, cli, datasets, layered, write_sweep
from language_cases import LANGUAGE
from plain_methods import METHODS
from solver_cases import LIMITS, SOLVERS
from topology_cases import TOPOLOGIES
from transform_cases import TRANSFORMS
from users_policies import SCHEDULES

import mpifed

pytestmark = [pytest.mark.mpi, pytest.mark.slow, pytest.mark.xdist_group("ranks")]
EVERY = EVERY_CASE | TASKS | PERSONAL | {"noisy_single": NOISY | {"run": {"engine": "single"}}}
EVERY |= TRANSFORMS | LANGUAGE | GRAPHS
ON_NINE = UPLOADS | CHOICES | AHEAD | TOPOLOGIES | SCHEDULES | METHODS | SOLVERS | LIMITS | GOSSIP | CAPACITY
ODD_SIZES = ("fednova_everything", "scaffold", "fedbuff", "wide_odd", "odd_float64", "lenet", "measured")


@pytest.fixture(scope="module")
def sweeps(tmp_path_factory):
    """A sweep runs all cases in one launch, since starting the ranks takes longer than they do."""
    folder = tmp_path_factory.mktemp("ranks")
    every = write_sweep(folder / "every.toml", BLOBS, EVERY)
    odd = write_sweep(folder / "odd.toml", BLOBS, {name: EVERY[name] for name in ODD_SIZES})
    cli("sweep", every, "--out", folder / "1")
    cli("sweep", every, "--out", folder / "3", ranks=3)
    cli("sweep", every, "--out", folder / "resumed", "--stop-after", 2, ranks=3, status=75)
    shutil.copytree(folder / "resumed", folder / "stopped")
    cli("sweep", every, "--out", folder / "resumed", ranks=2)
    for ranks in (2, 5, 6):
        cli("sweep", odd, "--out", folder / str(ranks), ranks=ranks)
    return folder


@pytest.mark.parametrize("name", EVERY)
def test_three_ranks_equal_one(sweeps, name):
    assert mpifed.read_trace(sweeps / "1" / name).status == "finished"
    assert_same_bits(sweeps / "1" / name, sweeps / "3" / name)


@pytest.mark.parametrize("ranks", [2, 5, 6], ids=["several clients a rank", "one each", "more ranks than clients"])
@pytest.mark.parametrize("name", ODD_SIZES)
def test_any_rank_count_equals_one(sweeps, name, ranks):
    assert mpifed.read_trace(sweeps / str(ranks) / name).launches[0]["ranks"] == ranks
    assert_same_bits(sweeps / "1" / name, sweeps / str(ranks) / name)


@pytest.mark.parametrize("name", EVERY)
def test_stopping_on_three_ranks_and_resuming_on_two(sweeps, name):
    stopped, resumed = (mpifed.read_trace(sweeps / state / name) for state in ("stopped", "resumed"))
    assert (stopped.status, len(stopped.rounds), resumed.status) == ("stopped", 3, "finished")
    assert_same_bits(sweeps / "1" / name, sweeps / "resumed" / name)
    expected = [
        [number, rank, launch]
        for launch, ranks in enumerate((3, 2))
        for number in (1 + 2 * launch, 2 + 2 * launch)
        for rank in range(ranks)
    ]
    assert resumed.timings[["round", "rank", "launch"]].to_numpy().tolist() == expected


@pytest.fixture(scope="module")
def upload_sweeps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uploads")
    sweep = write_sweep(folder / "sweep.toml", layered(BLOBS, NINE).model_dump(exclude_unset=True), ON_NINE)
    cli("sweep", sweep, "--out", folder / "1")
    cli("sweep", sweep, "--out", folder / "resumed", "--stop-after", 2, ranks=5, status=75)
    cli("sweep", sweep, "--out", folder / "resumed", ranks=2)
    return folder


@pytest.mark.parametrize("name", ON_NINE)
def test_uploads_and_choices_on_five_ranks_and_then_on_two(upload_sweeps, name):
    resumed = mpifed.read_trace(upload_sweeps / "resumed" / name)
    assert resumed.status == "finished" and [launch["ranks"] for launch in resumed.launches] == [5, 2]
    assert_same_bits(upload_sweeps / "1" / name, upload_sweeps / "resumed" / name)


def test_each_rank_holds_only_its_own_clients_cached_updates(upload_sweeps):
    folder = upload_sweeps / "resumed/ca2fl_normalized"
    with h5py.File(folder / "checkpoint.h5") as checkpoint:
        files = sorted((folder / checkpoint.attrs["parts"]).glob("*.h5"))
    parts = [datasets(file, "client_state/cache") for file in files]
    held = [{client for path in part if path.endswith("clients") for client in part[path]} for part in parts]
    used = set(mpifed.read_trace(folder).updates.query("status == 0").client)
    assert held == [{client for client in used if client % 2 == rank} for rank in (0, 1)]
    assert set(datasets(folder / "checkpoint.h5", "server")) == {"algorithm.mean", "algorithm.change"}


def test_only_clients_that_trained_have_state(sweeps):
    folder = Path(sweeps, "stopped/scaffold")
    stored = [int(path.split()[-1]) for path in checkpointed(folder) if path.startswith("client_state/")]
    assert sorted(stored) == sorted(set(mpifed.read_trace(folder).updates.client))


def test_only_models_in_use_are_kept(sweeps):
    saved = datasets(sweeps / "1/fedbuff/checkpoint.h5", "/")
    assert {int(path.split("/")[1]) for path in saved if path.startswith("older/")} == set(
        saved["in_flight"]["started"]
    )
