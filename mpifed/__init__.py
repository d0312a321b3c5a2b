"""Federated learning with fast and slow clients, simulated on MPI clusters.

The names in `__all__` are the whole public interface.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from mpifed.version import __version__ as __version__

if TYPE_CHECKING:
    from mpifed.algorithms.base import Algorithm, Cohort, ServerView, Update
    from mpifed.algorithms.block import Block
    from mpifed.algorithms.delivery import Delivery
    from mpifed.algorithms.job_costs import JobCosts, NewJobs
    from mpifed.api.reports import report
    from mpifed.api.running import plan, run, sweep
    from mpifed.api.traces import Trace, read_trace
    from mpifed.errors import BadInput
    from mpifed.experiment.schema import Experiment
    from mpifed.schedule.dispatcher import Dispatcher
    from mpifed.schedule.held_updates import EndedJob
    from mpifed.storage.reading import read_runs

__all__ = [
    "Algorithm",
    "BadInput",
    "Block",
    "Cohort",
    "Delivery",
    "Dispatcher",
    "EndedJob",
    "Experiment",
    "JobCosts",
    "NewJobs",
    "ServerView",
    "Trace",
    "Update",
    "plan",
    "read_runs",
    "read_trace",
    "report",
    "run",
    "sweep",
]

# Frees MKL's last bits from the alignment of its arrays. It is read once, at the process's first matrix product.
os.environ.setdefault("MKL_CBWR", "AUTO")

# Imported on first use, so that reading a trace loads neither torch nor MPI.
_HOMES = {
    "Algorithm": "algorithms.base",
    "BadInput": "errors",
    "Block": "algorithms.block",
    "Cohort": "algorithms.base",
    "Delivery": "algorithms.delivery",
    "Dispatcher": "schedule.dispatcher",
    "EndedJob": "schedule.held_updates",
    "Experiment": "experiment.schema",
    "JobCosts": "algorithms.job_costs",
    "NewJobs": "algorithms.job_costs",
    "ServerView": "algorithms.base",
    "Trace": "api.traces",
    "Update": "algorithms.base",
    "read_runs": "storage.reading",
    "read_trace": "api.traces",
    "plan": "api.running",
    "report": "api.reports",
    "run": "api.running",
    "sweep": "api.running",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mpifed' has no attribute {name!r}")
    return getattr(import_module(f"mpifed.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
