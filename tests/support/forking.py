"""Starting commands from fork servers, which have done their imports already.

Tests of signals, of imports, of SLURM and of the manual start new interpreters. So does any test that changes a
variable which libraries read as they are imported.
"""

import os
import socket
import subprocess
import sys
from collections import deque
from pathlib import Path

import mpifed  # noqa: F401 (it sets one of those variables)

SUPPORT = Path(__file__).absolute().parent
READ_ON_IMPORT = ("PYTHON", "MPIFED_", "NUMBA_", "OMP_", "MKL_", "ATEN_", "NPY_", "CUDA_")
SERVERS = 2
"""The copies of a server share its string hashes. So neighbouring ranks, and consecutive commands, take turns."""


class ForkServers:
    def __init__(self):
        self._folder = None
        self._environment = None
        self._sockets = deque()
        self._processes = []

    def allow(self, folder):
        """Serve the commands that have the present environment. The servers start with the first of them."""
        self._folder = folder
        self._environment = _lasting_environment()

    def python(self):
        """Return a command that takes the place of `python`, before a file or -m."""
        if sys.platform != "linux" or self._environment != _lasting_environment():
            return [sys.executable]
        while len(self._sockets) < SERVERS:
            self._start_one()
        self._sockets.rotate()
        return [sys.executable, "-I", "-S", SUPPORT / "fork_client.py", ",".join(self._sockets)]

    def stop(self):
        for process in self._processes:
            process.communicate()

    def _start_one(self):
        path = str(self._folder / f"fork{len(self._sockets)}")
        with socket.create_server(path, family=socket.AF_UNIX) as listener:
            command = [sys.executable, SUPPORT / "fork_server.py", str(listener.fileno())]
            self._processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]))
        self._sockets.append(path)


def _lasting_environment():
    return {name: value for name, value in os.environ.items() if name.startswith(READ_ON_IMPORT)}


servers = ForkServers()
