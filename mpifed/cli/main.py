"""The `mpifed` command. Each command's module is imported only when it runs, so that help is instant."""

import importlib
import sys
from collections.abc import Sequence

from mpifed.cli.arguments import parse
from mpifed.cli.terminal import discard, refuse, start_logging
from mpifed.errors import Failure
from mpifed.front_end import on_the_command_line
from mpifed.launch.stop_requests import StopRequests

_MODULES = {
    "run": "running",
    "sweep": "running",
    "plan": "planning",
    "prepare": "planning",
    "report": "reading",
    "export": "reading",
    "evaluate": "reading",
    "init": "init",
    "doctor": "doctor",
}
_INTERRUPTED = 130


def main(words: Sequence[str] | None = None) -> int:
    stop_requests = StopRequests()
    sys.path.append("")  # so that "module:name" finds the working folder, as it does under python -m
    try:
        arguments = parse(sys.argv[1:] if words is None else words)
        if arguments.command in ("run", "sweep"):
            stop_requests.listen()
        arguments.stop_requests = stop_requests
        start_logging(quiet=getattr(arguments, "quiet", False))
        command = getattr(importlib.import_module(f"mpifed.cli.{_MODULES[arguments.command]}"), arguments.command)
        with on_the_command_line():
            return int(command(arguments))
    except Failure as failure:
        refuse(str(failure))
        return failure.exit_status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        discard(sys.stdout)
        return 0
