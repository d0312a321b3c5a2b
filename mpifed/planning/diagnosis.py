"""The checks behind `mpifed doctor`. Each tries the real thing."""

import contextlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from mpifed.cache_folder import cache_folder
from mpifed.errors import BadInput, in_bytes
from mpifed.parallel.devices import backend, choose_device, device_name, visible_accelerators
from mpifed.parallel.launcher import is_alone_in_a_step, launched
from mpifed.parallel.mpi_library import load_mpi_to_ask_its_name, mpi_vendor
from mpifed.parallel.world import World
from mpifed.storage.checkpoint import read_checkpoint, write_checkpoint

_LITTLE_ROOM = 10**8
_COUNT_RANKS = "from mpi4py import MPI; print('world', MPI.COMM_WORLD.size)"
_ADD_ON_DEVICE = """
import torch
from mpifed.parallel import devices, reducer, world
ranks = world.World.start()
device = devices.choose_device("auto", ranks.local_rank, *devices.visible_accelerators())
devices.backend(device).set_device(device)
values = torch.ones(2**20, dtype=torch.int64, device=device)
reducer.Reducer(ranks, cuda_aware=True).add_up([values])
print("added" * bool((values == 2).all()))
"""


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    is_fault: bool = False


def diagnose(world: World) -> list[Finding]:
    """On all ranks, which all get the same findings."""
    on_each_node = (
        [_folder("folder", Path.cwd(), "--out"), _folder("cache", cache_folder(), "MPIFED_CACHE")]
        if world.local_rank == 0
        else []
    )
    found = world.allgather(on_each_node)
    faults = [finding for node in found[1:] for finding in node if finding.is_fault]
    return [*_mpi(world), _devices(world), *found[0], *faults]


def _mpi(world: World) -> Iterator[Finding]:
    load_mpi_to_ask_its_name()
    if mpi_vendor() is None:
        yield Finding(
            "MPI", "No library, so only one process can run. Load an MPI module, or `pip install mpich`.", True
        )
        return
    total = np.array([world.rank + 1])
    world.allreduce(total)
    if total[0] != world.size * (world.size + 1) // 2:
        yield Finding("MPI", f"{mpi_vendor()} adds up wrongly. Use another MPI.", True)
    yield Finding("MPI", f"{mpi_vendor()}, {world.size} rank{'s' * (world.size > 1)}")
    if world.crowded:
        yield Finding("cores", "Ranks outnumber cores, so they wait by polling. One rank a core is faster.")
    if launched()[0] == 1:
        yield (launcher := _launcher())
        if visible_accelerators()[1] and shutil.which("mpirun") and not launcher.is_fault:
            yield _device_memory()


def _launcher() -> Finding:
    beside = Path(sys.executable).with_name("mpirun")
    cure = f"Put {beside.parent} first on PATH." if beside.exists() else f"Put the mpirun of {mpi_vendor()} on PATH."
    if not (mpirun := shutil.which("mpirun")):
        if shutil.which("srun") and not beside.exists():
            return Finding(
                "launcher", "There is srun and no mpirun. Check it with `srun -n 2 --mpi=pmix mpifed doctor`."
            )
        return Finding("launcher", f"There is no mpirun on PATH. {cure}", not beside.exists())
    try:
        trial = _on_two_ranks(_COUNT_RANKS)
    except subprocess.TimeoutExpired:
        in_a_step = "It waits for this srun's own CPUs, so set SLURM_OVERLAP=1, or start the shell with salloc."
        advice = in_a_step if is_alone_in_a_step() else "Try it inside a job, or use srun."
        return Finding("launcher", f"{mpirun} hangs. {advice}", True)
    if trial.stdout.count("world") == 2 and trial.stdout.count("2") >= 2 and not trial.returncode:
        return Finding("launcher", f"{mpirun} starts one world of 2 ranks")
    symptom = (
        " ".join(trial.stderr.replace("--", "").split())[:200]
        if trial.returncode
        else "it starts separate worlds of one rank"
    )
    return Finding("launcher", f"{mpirun} does not work with {mpi_vendor()}: {symptom}. {cure}", True)


def _device_memory() -> Finding:
    """In a job of its own, since an MPI that cannot take it usually crashes."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        if _on_two_ranks(_ADD_ON_DEVICE).stdout.count("added") == 2:
            return Finding("GPU sums", f"{mpi_vendor()} takes device memory, so run.cuda_aware = true works")
    return Finding("GPU sums", f"{mpi_vendor()} does not take device memory, so leave run.cuda_aware off")


def _on_two_ranks(script: str) -> subprocess.CompletedProcess[str]:
    command = ["mpirun", "-n", "2", sys.executable, "-c", script]
    # Open MPI's MPI_Init sets variables that make its mpirun refuse to start. os.environ does not have them.
    environment = dict(os.environ)
    return subprocess.run(
        command, capture_output=True, text=True, timeout=60, stdin=subprocess.DEVNULL, env=environment
    )


def _devices(world: World) -> Finding:
    device = choose_device("auto", world.local_rank, *visible_accelerators())
    name, fault = "cpu", ""
    if device.type != "cpu":
        name = device_name(device)
        try:
            backend(device).set_device(device)
            torch.ones(1, device=device).sum().item()
        except RuntimeError as error:
            fault = f"{name} on {platform.node()} fails: {str(error).splitlines()[0]}. Install a torch built for it."
    elif os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS"):
        fault = f"SLURM gave {platform.node()} GPUs, but torch sees none. Install a CUDA build that suits the driver."
    names, faults = zip(*world.allgather((name, fault)), strict=True)
    found = ", ".join(f"{count} on {kind}" for kind, count in Counter(names).items())
    return Finding("devices", max(faults) or f"torch {torch.__version__}; ranks: {found}", any(faults))


def _folder(subject: str, folder: Path, setting: str) -> Finding:
    cure = f"Point {setting} elsewhere."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".mpifed-") as scratch:
            write_checkpoint(draft := Path(scratch, "draft"), {}, {"values": np.arange(3)}, ())
            read_checkpoint(draft.replace(Path(scratch, "published")))
    except (OSError, BadInput) as error:
        return Finding(
            subject, f"Cannot write, rename and read in {folder} on {platform.node()}: {error}. {cure}", True
        )
    if (room := shutil.disk_usage(folder).free) < _LITTLE_ROOM:
        return Finding(subject, f"{folder} has only {in_bytes(room)} free. {cure}", True)
    return Finding(subject, f"{folder} is writable, with {in_bytes(room)} free")
