"""The commands and their flags."""

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from mpifed.errors import BadInput
from mpifed.launch.walltime import parse_walltime
from mpifed.version import __version__

_EXIT_STATUS = "Exit status: 0 finished, 2 bad input, 3 diverged, 75 stopped early and resumable, 1 anything else."
_FILE_AND_KEYS = "a TOML file, and settings that override it, as in local.lr=0.1"
_RUN_AND_KEYS = "a run's folder, and settings that override its own, as in data.path=new.csv"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="mpifed",
        description="Federated learning with fast and slow clients, simulated over MPI.",
        epilog=_EXIT_STATUS,
    )
    parser.add_argument("--version", action="version", version=f"mpifed {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, settings: str = "") -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if settings:
            added.add_argument(
                "words",
                nargs="*",
                metavar=f"{settings} KEY=VALUE",
                help=_RUN_AND_KEYS if settings == "DIR" else _FILE_AND_KEYS,
            )
        return added

    _add_running_flags(command("run", "Run one experiment, or resume it", "[FILE]"))

    plan = command("plan", "Show steps, simulated time, bias, traffic and memory, without training", "[FILE]")
    plan.add_argument("--json", action="store_true", help="print JSON")
    plan.add_argument("--index", type=_at_least(0), metavar="I", help="which run of a sweep, counted from 0")
    plan.add_argument(
        "--ranks",
        type=_at_least(1, 2**20),
        metavar="N",
        help="also predict a round on N ranks, by timing one rank's share",
    )

    sweep = command("sweep", "Run or resume every run of a sweep, one folder each", "FILE")
    _add_running_flags(sweep)
    sweep.add_argument("--list", action="store_true", help="print the runs, one a line, and stop")
    sweep.add_argument("--index", type=_at_least(0), metavar="I", help="only this run, counted from 0")
    sweep.add_argument("--ranks-per-run", type=_at_least(1), metavar="N", help="run side by side on groups of N ranks")

    report = command("report", "Compare runs in a table and on one HTML page")
    report.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="runs, or folders of runs")
    report.add_argument(
        "--out", type=Path, metavar="FILE", help="the page (default: report.html in DIR, or here if there are several)"
    )
    report.add_argument(
        "--target", type=float, metavar="X", help="an accuracy such as 0.8, or a loss where there is no accuracy"
    )
    report.add_argument("--figures", type=Path, metavar="DIR", help="also save each figure there as PDF and PNG")
    report.add_argument("--table", type=Path, metavar="FILE", help="also save the table, as .tex, .csv or .md")
    report.add_argument("--tuned", action="store_true", help="only each case's best settings, by validation samples")

    evaluate = command("evaluate", "Score a run's saved model, on its own data or on other data", "DIR")
    evaluate.add_argument("--best", action="store_true", help="the model that run.keep_best has kept")
    evaluate.add_argument("--accept-changes", action="store_true", help="score it although your code has changed")
    evaluate.add_argument("--json", action="store_true", help="print JSON")

    export = command("export", "Print a table as CSV, or save the model as a torch state dict")
    export.add_argument("folder", type=Path, metavar="DIR", help="a run, or for --table also a folder of runs")
    wanted = export.add_mutually_exclusive_group(required=True)
    wanted.add_argument("--table", metavar="NAME", help="rounds, updates, clients or timings")
    wanted.add_argument("--model", type=Path, metavar="FILE", help="where to save the state dict")
    wanted.add_argument("--adapter", type=Path, metavar="FOLDER", help="where to save the adapter, for peft")
    export.add_argument("--personal", metavar="CLIENT", help="that client's own model, by its name or number")
    export.add_argument("--best", action="store_true", help="the model that run.keep_best has kept")

    command("prepare", "Download and convert the data, and compile the kernels, ahead of time", "[FILE]")
    init = command("init", "Write a commented experiment file")
    init.add_argument(
        "file", nargs="?", type=Path, default=Path("experiment.toml"), metavar="FILE", help="default: experiment.toml"
    )
    command("doctor", "Check MPI, the launcher, devices and the file system")

    arguments, rest = parser.parse_known_args(words)
    if unknown := [word for word in rest if word.startswith("-") or not hasattr(arguments, "words")]:
        commands.choices[arguments.command].error(f"{arguments.command} does not take {unknown[0]}")
    if hasattr(arguments, "words"):  # settings may stand on either side of the flags
        arguments.file, arguments.overrides = _file_and_overrides(arguments.words + rest)
    return arguments


def _add_running_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXIT_STATUS
    parser.add_argument(
        "--out", type=lambda text: Path(text).expanduser(), metavar="DIR", help="default: runs/ and the file's stem"
    )
    parser.add_argument(
        "--stop-after", type=_at_least(1), metavar="N", help="save and stop after N rounds of this launch"
    )
    parser.add_argument(
        "--walltime",
        type=parse_walltime,
        metavar="TIME",
        help="save and stop before this time is up, in SLURM's formats",
    )
    parser.add_argument("--overwrite", action="store_true", help="start again, removing the trace and checkpoints")
    parser.add_argument("--accept-changes", action="store_true", help="resume although your code has changed")
    parser.add_argument("--quiet", action="store_true", help="print only warnings and errors")


def _file_and_overrides(words: list[str]) -> tuple[Path | None, list[str]]:
    if words and ("=" not in words[0] or os.path.exists(words[0])):  # noqa: PTH110
        return Path(words[0]).expanduser(), words[1:]
    return None, words


def _at_least(least: int, most: int = 10**18) -> Callable[[str], int]:
    def parse_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} should be a whole number from {least} on")
        if int(text) > most:
            raise argparse.ArgumentTypeError(f"{text} is over the limit of {most:,}")
        return int(text)

    return parse_number
