"""The checks behind `mpifed doctor`. Each one tries the real thing, and does not go by versions or settings."""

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

_LITTLE_ROOM_BYTES = 10**8
_COUNT_RANKS = "from mpi4py import MPI; print('world', MPI.COMM_WORLD.size)"
_ADD_ON_DEVICE = """
import torch
from mpifed.parallel import devices, reducer, world
ranks = world.World.start()
device = devices.choose_device("auto", ranks.local_rank, *devices.visible_accelerators())
devices.backend(device).set_device(device)
values = torch.ones(2**20, dtype=torch.int64, device=device)
reducer.Reducer(ranks, cuda_aware=True).add_up([values])
if (values == 2).all():
    print("added")
"""


@dataclass(frozen=True)
class Finding:
    """One line of the doctor's report."""

    subject: str
    text: str
    is_fault: bool = False


def diagnose(world: World) -> list[Finding]:
    """Check MPI, the devices and each node's folders. All ranks call it together."""
    of_this_node = []
    if world.local_rank == 0:
        of_this_node.append(_check_folder("folder", Path.cwd(), "--out"))
        of_this_node.append(_check_folder("cache", cache_folder(), "MPIFED_CACHE"))
    of_first_node, *of_other_ranks = world.allgather(of_this_node)
    faults_elsewhere = [finding for findings in of_other_ranks for finding in findings if finding.is_fault]
    return [*_check_mpi(world), _check_devices(world), *of_first_node, *faults_elsewhere]


def _fault(subject: str, text: str) -> Finding:
    return Finding(subject, text, is_fault=True)


def _check_mpi(world: World) -> Iterator[Finding]:
    load_mpi_to_ask_its_name()
    vendor = mpi_vendor()
    if vendor is None:
        yield _fault("MPI", "No library, so only one process can run. Load an MPI module, or `pip install mpich`.")
        return

    total = np.array([world.rank + 1])
    world.allreduce(total)
    if total[0] != world.size * (world.size + 1) // 2:
        yield _fault("MPI", f"{vendor} adds up wrongly. Use another MPI.")
    ranks = "1 rank" if world.size == 1 else f"{world.size} ranks"
    yield Finding("MPI", f"{vendor}, {ranks}")
    if world.crowded:
        yield Finding("cores", "Ranks outnumber cores, so they wait by polling. One rank a core is faster.")

    processes, _ = launched()
    if processes == 1:  # otherwise the launcher has just shown that it works
        launcher = _check_launcher()
        yield launcher
        _, accelerators = visible_accelerators()
        if accelerators and shutil.which("mpirun") and not launcher.is_fault:
            yield _check_sums_on_device()


def _check_launcher() -> Finding:
    """Try whether the mpirun on PATH starts one world of two ranks."""
    beside_python = Path(sys.executable).with_name("mpirun")
    if beside_python.exists():
        cure = f"Put {beside_python.parent} first on PATH."
    else:
        cure = f"Put the mpirun of {mpi_vendor()} on PATH."

    mpirun = shutil.which("mpirun")
    if mpirun is None:
        if shutil.which("srun") and not beside_python.exists():
            advice = "Check it with `srun -n 2 --mpi=pmix mpifed doctor`."
            return Finding("launcher", f"There is srun and no mpirun. {advice}")
        return Finding("launcher", f"There is no mpirun on PATH. {cure}", is_fault=not beside_python.exists())

    try:
        job = _on_two_ranks(_COUNT_RANKS)
    except subprocess.TimeoutExpired:
        if is_alone_in_a_step():
            advice = "It waits for this srun's own CPUs, so set SLURM_OVERLAP=1, or start the shell with salloc."
        else:
            advice = "Try it inside a job, or use srun."
        return _fault("launcher", f"{mpirun} hangs. {advice}")

    # The two ranks' lines may be interleaved.
    is_one_world = job.stdout.count("world") == 2 and job.stdout.count("2") >= 2
    if job.returncode:
        symptom = " ".join(job.stderr.replace("--", "").split())[:200]
    elif not is_one_world:
        symptom = "it starts separate worlds of one rank"
    else:
        return Finding("launcher", f"{mpirun} starts one world of 2 ranks")
    return _fault("launcher", f"{mpirun} does not work with {mpi_vendor()}: {symptom}. {cure}")


def _check_sums_on_device() -> Finding:
    """Try whether MPI takes device memory. That gets a job of its own, since an MPI that cannot usually crashes."""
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


def _check_devices(world: World) -> Finding:
    names, faults = zip(*world.allgather(_try_own_device(world)), strict=True)
    if any(faults):
        return _fault("devices", max(faults))
    counts = ", ".join(f"{count} on {name}" for name, count in Counter(names).items())
    return Finding("devices", f"torch {torch.__version__}; ranks: {counts}")


def _try_own_device(world: World) -> tuple[str, str]:
    """Return the name of this rank's device, and what is wrong with it, if anything."""
    device = choose_device("auto", world.local_rank, *visible_accelerators())
    node = platform.node()
    if device.type == "cpu":
        if os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS"):
            return "cpu", f"SLURM gave {node} GPUs, but torch sees none. Install a CUDA build that suits the driver."
        return "cpu", ""

    name = device_name(device)
    try:
        backend(device).set_device(device)
        torch.ones(1, device=device).sum().item()
    except RuntimeError as error:
        return name, f"{name} on {node} fails: {str(error).splitlines()[0]}. Install a torch built for it."
    return name, ""


def _check_folder(subject: str, folder: Path, setting: str) -> Finding:
    """Try to write, rename and read a checkpoint in a folder, as a run does."""
    cure = f"Point {setting} elsewhere."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".mpifed-") as scratch:
            draft = Path(scratch, "draft")
            write_checkpoint(draft, {}, {"values": np.arange(3)}, ())
            published = draft.replace(Path(scratch, "published"))
            read_checkpoint(published)
    except (OSError, BadInput) as error:
        return _fault(subject, f"Cannot write, rename and read in {folder} on {platform.node()}: {error}. {cure}")

    free_bytes = shutil.disk_usage(folder).free
    if free_bytes < _LITTLE_ROOM_BYTES:
        return _fault(subject, f"{folder} has only {in_bytes(free_bytes)} free. {cure}")
    return Finding(subject, f"{folder} is writable, with {in_bytes(free_bytes)} free")
