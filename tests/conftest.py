import gc
import itertools
import logging
import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("helpers")

# A test file may hold a factory. A job that loads it needs the same helpers.
search_path = [str(Path(__file__).with_name("support")), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_collection_finish():
    """Spare the garbage collector the libraries and the test cases, which it would search again and again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_cache(pytestconfig):
    """Give each worker an empty cache, but for the kernels, which take long to compile.

    All workers and all later calls of pytest share those, and mpifed's own lock lets only one of them compile.
    """
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MPIFED_CACHE", folder)
        Path(folder, "kernels").symlink_to(pytestconfig.cache.mkdir("kernels"))
        yield Path(folder)


@pytest.fixture(scope="session", autouse=True)
def fork_servers(private_cache):
    from forking import servers

    servers.allow(private_cache)
    yield
    servers.stop()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(tmp_path):
    """Run layers of settings in this process, in a fresh folder unless `out` names one."""
    from helpers import run_in

    numbers = itertools.count()
    return lambda *layers, out=None, **options: run_in(tmp_path / (out or f"run{next(numbers)}"), *layers, **options)


@pytest.fixture(scope="session")
def real_data():
    from helpers import require

    folder = Path(os.environ.get("MPIFED_TEST_DATA", "/nowhere")).absolute()
    require(folder.is_dir(), "MPIFED_TEST_DATA should name a folder with mnist/ and leaf/")
    return folder


@pytest.fixture(scope="session")
def fashion_mnist():
    from helpers import require

    folder = Path("/usr/share/datasets/fashion-mnist")
    require(folder.is_dir(), "needs Debian's dataset-fashion-mnist")
    return folder


@pytest.fixture(autouse=True)
def undo_what_main_sets_up():
    logger, numbers = logging.getLogger("mpifed"), (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    handlers = [signal.getsignal(number) for number in numbers]
    yield
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)
    for number, handler in zip(numbers, handlers, strict=True):
        signal.signal(number, handler)
