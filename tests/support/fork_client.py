"""Usage: fork_client.py SOCKET,SOCKET ARGUMENT... Has one of those fork servers carry out the command in its place."""

import json
import os
import socket
import sys
from pathlib import Path

# The listing itself has one of them open for a moment.
descriptors = [int(link.name) for link in Path("/proc/self/fd").iterdir() if link.exists()]
description = {
    "arguments": sys.argv[2:],
    "environment": dict(os.environ),
    "folder": str(Path.cwd()),
    "cores": list(os.sched_getaffinity(0)),
    "descriptors": descriptors,
}

servers = sys.argv[1].split(",")
rank = int(os.environ.get("PMI_RANK") or os.environ.get("PMIX_RANK") or 0)
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(servers[rank % len(servers)])
    socket.send_fds(connection, [b"\0"], descriptors)
    connection.sendall(json.dumps(description).encode() + b"\n")
    status = int(connection.recv(16))
sys.exit(status if status >= 0 else 128 - status)
