"""What many tests share: running experiments, launching jobs and comparing runs."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
from forking import servers

import mpifed
from mpifed.experiment.keys import flatten
from mpifed.experiment.loading import Draft

SUPPORT = Path(__file__).absolute().parent
TESTS = SUPPORT.parent
ROOT = TESTS.parent
BIN = Path(sys.executable).parent
OPEN_MPI = os.environ.get("MPIFED_TEST_OPEN_MPI")
MPIFED = [sys.executable, "-m", "mpifed"]
SMALL = {
    "rounds": 3,
    "data": {"clients": 6, "size_scale": 0.1, "seed": 3},
    "local": {"batch_size": 7},
    "run": {"device": "cpu"},
}


def require(condition, reason):
    """Skip with the reason, except where nothing may be skipped."""
    if not condition:
        (pytest.fail if os.environ.get("MPIFED_TEST_NO_SKIPS") else pytest.skip)(reason)


def own(name):
    return f"{SUPPORT / 'users_code.py'}:{name}"


def layered(*layers):
    draft = Draft()
    for layer in layers:
        draft.apply(layer, Path.cwd())
    return draft.finish()


def words(*layers):
    """Settings as KEY=VALUE words."""
    flat = flatten(layered(*layers).model_dump(exclude_unset=True))
    return [f"{key}={json.dumps(value)}" for key, value in flat.items()]


def write_sweep(path, base, cases):
    tables = [
        words(base),
        *(
            [f"[cases.{name}]", *(f"{key}={json.dumps(value)}" for key, value in flatten(case).items())]
            for name, case in cases.items()
        ),
    ]
    Path(path).write_text("\n".join(line for table in tables for line in table))
    return path


@dataclass
class Result:
    folder: Path
    trace: mpifed.Trace

    def __getattr__(self, name):
        return getattr(self.trace, name)

    @property
    def model(self):
        return datasets(self.folder / "checkpoint.h5", "model")


def run_in(folder, *layers, status="finished", **options):
    """A run that diverged keeps its first model, and would pass every comparison with another such run."""
    trace = mpifed.run(layered(*layers), out=folder, **options)
    assert trace.status == status
    return Result(folder, trace)


def datasets(file, *groups):
    found = {}
    with h5py.File(file, "r") as content:
        for group in groups:
            prefix = f"{group}/" * (len(groups) > 1)
            content[group].visititems(
                lambda name, item, prefix=prefix: found.update(
                    {prefix + name: np.asarray(item[()])} if isinstance(item, h5py.Dataset) else {}
                )
            )
    return found


def checkpointed(folder):
    """All arrays of the checkpoint, with the clients' state by client, however it was cut into parts."""
    with h5py.File(file := Path(folder, "checkpoint.h5"), "r") as content:
        parts = list(Path(folder, content.attrs["parts"]).glob("*.h5")) if "parts" in content.attrs else []
    found = {path: values for one in (file, *parts) for path, values in datasets(one, "/").items() if path != "holders"}
    for path in [path for path in found if path.startswith("client_state/") and path.endswith("/clients")]:
        group, values = path.rsplit("/", 2)[0], found.pop(path.removesuffix("clients") + "values")
        found |= {f"{group}/client {client}": row for client, row in zip(found.pop(path), values, strict=True)}
    return found


def assert_same_bits(one, other, ignoring=(), only_in_other=()):
    ours, theirs = (
        checkpointed(folder) | datasets(Path(folder, "trace.h5"), "rounds", "updates", "clients")
        for folder in (one, other)
    )
    assert ours.keys() == theirs.keys() ^ set(only_in_other) and len(ours["updates/round"])
    differing = [name for name in ours if ours[name].tobytes() != theirs[name].tobytes() and name not in ignoring]
    assert not differing, f"{one} and {other}"


def assert_close(ours, theirs, tolerance=1e-8, unmeasured=False):
    """NaN equals NaN only with `unmeasured`, for the columns of a trace."""
    assert ours.keys() == theirs.keys() and len(ours)
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], 0, tolerance, equal_nan=unmeasured, err_msg=name)


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def environment(**extra):
    return (
        os.environ
        | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        | (open_mpi(OPEN_MPI) if OPEN_MPI else {})
        | extra
    )


def open_mpi(prefix):
    return {
        "PATH": os.pathsep.join([f"{prefix}/bin", str(BIN), os.environ["PATH"]]),
        "MPI4PY_LIBMPI": f"{prefix}/lib/libmpi.so.40",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        # A killed mpirun leaves files that are named by its process id, and a later one with that id cannot start.
        "PRTE_MCA_prte_tmpdir_base": tempfile.mkdtemp(dir=_launchers_folder().name),
    }


@functools.cache
def _launchers_folder():
    return tempfile.TemporaryDirectory()


def intel_mpi(prefix):
    return {
        "PATH": os.pathsep.join([f"{prefix}/bin", str(BIN), os.environ["PATH"]]),
        "MPI4PY_LIBMPI": f"{prefix}/lib/libmpi.so.12",
        "I_MPI_ROOT": prefix,
        "I_MPI_FABRICS": "shm",
        "I_MPI_PIN": "off",
    }


def on_ranks(ranks, *command):
    return ["mpirun", "-n", str(ranks), *map(str, command)] if ranks else list(map(str, command))


@contextlib.contextmanager
def started(command, **extra):
    """A job in the background, of which nothing outlives the test."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(**extra), text=True, **pipes) as job:
        try:
            yield job
        finally:
            if job.poll() is None:
                kill(job)


def kill(job):
    with contextlib.suppress(psutil.NoSuchProcess):
        family = [launcher := psutil.Process(job.pid), *launcher.children(recursive=True)]
        for process in reversed(family):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    job.wait()


def call(command, status=0, **extra):
    with started(list(map(str, command)), **extra) as job:
        return ended(job, status)


def ended(job, status, within=600):
    """A status of None is any failure."""
    out, errors = job.communicate(timeout=within)
    assert job.returncode if status is None else job.returncode == status, errors
    return subprocess.CompletedProcess(job.args, job.returncode, out, errors)


def cli(*arguments, ranks=0, status=0, new_interpreter=False, **extra):
    python = [sys.executable] if new_interpreter or extra else servers.python()
    return call(on_ranks(ranks, *python, "-m", "mpifed", *arguments), status, **extra)


def run_script(path, *arguments, ranks=0, status=0):
    """Run a Python file, with mpifed imported already."""
    return call(on_ranks(ranks, *servers.python(), path, *arguments), status)


def run_code(code, *arguments, **options):
    path = Path("code_of_the_test.py")
    path.write_text(code)
    return run_script(path, *arguments, **options)


def wait_for(condition, seconds=180, every=0.02):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(every)
    return found


def saved_round(folder):
    with contextlib.suppress(FileNotFoundError), h5py.File(Path(folder, "checkpoint.h5"), "r") as file:
        return int(file.attrs["round"])
    return -1
