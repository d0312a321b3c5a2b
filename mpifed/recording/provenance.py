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
    """On all ranks. Only rank 0 gets the others' hosts and devices."""
    device = setup.model.device
    name = "cpu" if device.type == "cpu" else f"{device} ({device_name(device)})"
    ranks = world.gather((platform.node(), name))
    return {
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "after_round": after_round,
        "startup_seconds": round(startup_seconds, 3),
        "versions": {"python": platform.python_version(), "mpifed": __version__}
        | {module.__name__: str(module.__version__) for module in (torch, np, h5py)},
        "mpi_vendor": mpi_vendor(),
        "ranks": world.size,
        "hosts": list(dict.fromkeys(host for host, _ in ranks)),
        "devices": [device for _, device in ranks],
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "threads": setup.experiment.run.threads,
        "float32_precision": float32_precision(),
        "engine": setup.engine.name,
        "engine_reason": setup.engine.reason,
        "algorithm_traits": recorded_traits(setup.experiment.algorithm),
        "slurm_job_id": os.environ.get("SLURM_JOB_ID"),
    }
