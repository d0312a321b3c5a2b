"""What each launch records about itself."""

import datetime
import os
import platform
from typing import Any

import h5py
import numpy as np
import torch

from mpifed.experiment.algorithm import recorded_traits
from mpifed.parallel.devices import device_name
from mpifed.parallel.mpi_library import mpi_vendor
from mpifed.parallel.world import World
from mpifed.rounds.reproducibility import float32_precision
from mpifed.rounds.setup import Setup
from mpifed.version import __version__


def describe_launch(setup: Setup, world: World, after_round: int, startup_seconds: float) -> dict[str, Any]:
    """Return an entry for the trace's `launches`. All ranks call it, and only rank 0 gets their hosts and devices."""
    device = setup.model.device
    own_device = "cpu" if device.type == "cpu" else f"{device} ({device_name(device)})"
    places = world.gather((platform.node(), own_device))
    versions = {"python": platform.python_version(), "mpifed": __version__}
    versions |= {library.__name__: str(library.__version__) for library in (torch, np, h5py)}
    return {
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "after_round": after_round,
        "startup_seconds": round(startup_seconds, 3),
        "versions": versions,
        "mpi_vendor": mpi_vendor(),
        "ranks": world.size,
        "hosts": list(dict.fromkeys(host for host, _ in places)),
        "devices": [name for _, name in places],
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "threads": setup.experiment.run.threads,
        "float32_precision": float32_precision(),
        "engine": setup.engine.name,
        "engine_reason": setup.engine.reason,
        "algorithm_traits": recorded_traits(setup.experiment.algorithm),
        "slurm_job_id": os.environ.get("SLURM_JOB_ID"),
    }
