"""A process that has imported mpifed, and forks a copy of itself for each command. That saves 2.5 s of imports.

The process that a test or mpirun starts is fork_client.py. It hands over its arguments, its environment and its open
files, and ends as the copy does.
"""

import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
from pathlib import Path

import numpy as np
import torch

from mpifed.engine.compiled.loading import load_kernels

PRELOADED = ("mpifed.launch.execution", "mpifed.api.running", "mpifed.reporting.report")
MOST_FILES = 64
FIRST_SPARE_DESCRIPTOR = 200


def wait_for_a_client(listener):
    """Return a connection in a new process for each client. The server ends when its standard input does."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def supervise(child, connection):
    """Tell the client how the command has ended, or kill the command if the client is killed first."""
    if connection in select.select([os.pidfd_open(child), connection], [], [])[0]:
        os.kill(child, signal.SIGKILL)
    else:
        connection.send(str(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])).encode())
    os._exit(0)


def take_the_place_of(client, files):
    spares = [os.dup2(file, FIRST_SPARE_DESCRIPTOR + index) for index, file in enumerate(files)]
    for file in files:
        os.close(file)
    for spare, number in zip(spares, client["descriptors"], strict=True):
        os.dup2(spare, number)
        os.close(spare)
    os.environ.clear()
    os.environ.update(client["environment"])
    os.chdir(client["folder"])
    os.sched_setaffinity(0, client["cores"])
    # New processes would not draw alike.
    np.random.seed()  # noqa: NPY002
    torch.seed()


def interpret(arguments):
    """Do what `python ARGUMENT...` does, with a module after -m or with a file."""
    if arguments[0] == "-m":
        sys.path[0] = str(Path.cwd())
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = str(Path(arguments[0]).resolve().parent)
        sys.argv = arguments
        runpy.run_path(sys.argv[0], run_name="__main__")


def main():
    for module in PRELOADED:
        importlib.import_module(module)
    load_kernels(torch.float32)
    gc.freeze()

    connection = wait_for_a_client(socket.socket(fileno=int(sys.argv[1])))
    _, files, _, _ = socket.recv_fds(connection, 1, MOST_FILES)
    with connection.makefile() as stream:
        client = json.loads(stream.readline())
    if child := os.fork():
        supervise(child, connection)
    connection.close()
    take_the_place_of(client, files)
    interpret(client["arguments"])


if __name__ == "__main__":
    main()
