"""What MPI, SLURM and CUDA expect of a process, as far as that shows without a cluster."""

import os
import sys
from pathlib import Path

import pytest
import torch
from cases import BLOBS
from emulated_gpu import emulated_gpu
from helpers import ROOT, SMALL, SUPPORT, call, on_ranks

from mpifed.parallel.world import World
from mpifed.planning import diagnosis

CUDA = {"rounds": 2, "run": {"device": "cuda"}}


def program(name, text):
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)


def test_doctors_trial_lacks_what_mpi_has_set(monkeypatch):
    program("mpirun", 'echo "[$SET_BY_MPI_INIT]"')
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    os.putenv("SET_BY_MPI_INIT", "1")  # as a C library does, behind os.environ
    try:
        assert diagnosis._on_two_ranks("").stdout == "[]\n"
    finally:
        os.unsetenv("SET_BY_MPI_INIT")


def test_doctors_probe_sets_its_device(monkeypatch):
    chosen = []
    monkeypatch.setattr(World, "start", lambda: World(local_rank=1))
    with emulated_gpu(), monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "device_count", lambda: 2)
        patch.setattr(torch.cuda, "set_device", chosen.append)
        exec(diagnosis._ADD_ON_DEVICE, {})
    assert chosen == [torch.device("cuda", 1)]


def test_a_step_of_one_task_starts_no_mpi():
    script = """
import sys
from mpifed.parallel.mpi_library import mpi_vendor
from mpifed.parallel.world import World
assert World.start().size == 1 and mpi_vendor() is None and "mpi4py.MPI" not in sys.modules
"""
    call([sys.executable, "-c", script], SLURM_STEP_NUM_TASKS="1")


RANKS = """
import os
from mpifed.parallel.world import World
world = World.start()
from mpi4py import MPI
assert MPI.Query_thread() == MPI.THREAD_FUNNELED
assert os.environ.pop("CUDA_VISIBLE_DEVICES") == ("MIG-a", "MIG-b")[world.rank]

import mpifed
from emulated_gpu import emulated_gpu
from mpifed.launch import execution
execution.warn_if_short = lambda worker: shares.append(round(worker.setup.memory_bytes / 2**30 / 0.85))
shares = []
for number, uuid in enumerate(["GPU-shared", f"GPU-{world.rank}"]):
    os.environ["EMULATED_UUID"] = uuid
    with emulated_gpu(capacity=2**33):
        mpifed.run({"rounds": 1, "data": {"clients": 2, "size_scale": 0.1}}, out=str(number))
assert shares == [4, 8], shares
"""


@pytest.mark.mpi
def test_ranks_ask_for_one_thread_take_their_own_slices_and_count_their_gpus_sharers():
    paths = os.pathsep.join([str(SUPPORT), os.environ.get("PYTHONPATH", "")])
    call(on_ranks(2, sys.executable, "-c", RANKS), CUDA_VISIBLE_DEVICES="MIG-a,MIG-b", PYTHONPATH=paths)


def test_a_rank_touches_only_its_own_gpu(run, monkeypatch):
    touched = []
    monkeypatch.setattr(World, "start", lambda comm: World(local_rank=1))
    with emulated_gpu(), monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "device_count", lambda: 2)
        patch.setattr(torch.cuda, "set_device", touched.append)
        run(BLOBS, CUDA)
    assert touched == [torch.device("cuda", 1)]


def test_determinism_is_strict_unless_torch_lacks_a_kernel(run, caplog):
    def leniency_in_rounds(layers):
        seen = set()

        def note(row):
            seen.add(torch.is_deterministic_algorithms_warn_only_enabled())

        with emulated_gpu():
            run(BLOBS, CUDA, layers, on_round=note)
        return seen

    def scattering(outputs, targets):
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))  # it has no deterministic kernel on a CPU either
        return torch.nn.functional.cross_entropy(outputs, targets)

    assert leniency_in_rounds({}) == {False} and "deterministic" not in caplog.text
    with pytest.warns(UserWarning, match="put_"):
        assert leniency_in_rounds({"model": {"loss": scattering}}) == {True}
    assert "no deterministic kernel" in caplog.text


@pytest.mark.parametrize("unit", ["CPU", "GPU"])
def test_the_memory_warning_knows_memory_by_cpu_and_by_gpu(run, caplog, monkeypatch, unit):
    monkeypatch.setenv(f"SLURM_MEM_PER_{unit}", "1")
    monkeypatch.setenv(f"SLURM_{unit}S_ON_NODE", "2")
    run(SMALL, {"rounds": 1, "model": {"kind": "mlp", "hidden": [2000]}})
    assert "the job has 2.1 MB here" in caplog.text


def test_an_array_takes_an_offset():
    script = ["bash", ROOT / "jobs/array.sbatch", "grid.toml"]
    printed = call(script, MPIFED_LAUNCHER="echo", SLURM_ARRAY_TASK_ID="7", MPIFED_OFFSET="2000").stdout
    assert printed == "mpifed sweep grid.toml --index 2007\n"
