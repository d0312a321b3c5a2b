"""The entry point. A command's module is imported only when it runs, so that help is instant."""

import sys
from collections.abc import Sequence
from pkgutil import resolve_name

from mpifed.cli.arguments import parse
from mpifed.cli.terminal import discard, refuse, start_logging
from mpifed.errors import Failure
from mpifed.front_end import on_the_command_line
from mpifed.launch.stop_requests import StopRequests

_INTERRUPTED = 130


def main(words: Sequence[str] | None = None) -> int:
    """Carry out the command that the words give, by default those of this process, and return its exit status."""
    stop_requests = StopRequests()
    sys.path.append("")  # so that "module:name" finds the working folder, as it does under python -m
    try:
        arguments = parse(sys.argv[1:] if words is None else words)
        if arguments.trains:
            stop_requests.listen()  # before the slow imports, during which a signal may come
        arguments.stop_requests = stop_requests
        start_logging(arguments.quiet)
        command = resolve_name(f"mpifed.cli.commands.{arguments.command}:{arguments.command}")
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
