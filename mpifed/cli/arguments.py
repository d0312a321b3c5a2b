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
_MEASURES = ("accuracy", "time", "bytes", "energy")
_BEST = "the model that run.keep_best has kept"


class _Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, as all other bad input is."""

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse(words: Sequence[str]) -> argparse.Namespace:
    """Return the command and its flags. One that takes settings also gets `file` and `overrides`."""
    parser = _Parser(
        prog="mpifed",
        description="Federated learning with fast and slow clients, simulated over MPI.",
        epilog=_EXIT_STATUS,
    )
    parser.add_argument("--version", action="version", version=f"mpifed {__version__}")
    parser.set_defaults(trains=False, quiet=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> _Parser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    _declare_run(command("run", "Run one experiment, or resume it"))
    _declare_plan(command("plan", "Show steps, simulated time, bias, traffic and memory, without training"))
    _declare_sweep(command("sweep", "Run or resume every run of a sweep, one folder each"))
    _declare_benchmark(command("benchmark", "Compare methods for slow clients, and yours with them"))
    _declare_report(command("report", "Compare runs in a table and on one HTML page"))
    _declare_evaluate(command("evaluate", "Score a run's saved model, on its own data or on other data"))
    _declare_export(command("export", "Print a table as CSV, or save the model as a torch state dict"))
    _declare_settings(command("prepare", "Download and convert the data, and compile the kernels, ahead of time"))
    _declare_init(command("init", "Write a commented experiment file"))
    command("doctor", "Check MPI, the launcher, devices and the file system")

    # Settings may stand on either side of the flags, and argparse takes only those on one side.
    arguments, rest = parser.parse_known_args(words)
    takes_settings = hasattr(arguments, "words")
    for word in rest:
        if word.startswith("-") or not takes_settings:
            commands.choices[arguments.command].error(f"{arguments.command} does not take {word}")
    if takes_settings:
        arguments.file, arguments.overrides = _file_and_overrides(arguments.words + rest)
    return arguments


def _declare_settings(parser: _Parser, source: str = "[FILE]", meaning: str = _FILE_AND_KEYS) -> None:
    parser.add_argument("words", nargs="*", metavar=f"{source} KEY=VALUE", help=meaning)


def _declare_run(
    parser: _Parser, source: str = "[FILE]", meaning: str = _FILE_AND_KEYS, out: str = "runs/ and the file's stem"
) -> None:
    _declare_settings(parser, source, meaning)
    parser.epilog = _EXIT_STATUS
    parser.set_defaults(trains=True)
    add = parser.add_argument
    add("--out", type=_with_home_expanded, metavar="DIR", help=f"default: {out}")
    add("--stop-after", type=_whole_number(1), metavar="N", help="save and stop after N rounds of this launch")
    add(
        "--walltime",
        type=parse_walltime,
        metavar="TIME",
        help="save and stop before this time is up, in SLURM's formats",
    )
    add("--overwrite", action="store_true", help="start again, removing the trace and checkpoints")
    add("--accept-changes", action="store_true", help="resume although your code has changed")
    add("--quiet", action="store_true", help="print only warnings and errors")


def _declare_sweep(parser: _Parser) -> None:
    _declare_run(parser, "FILE")
    add = parser.add_argument
    add("--list", action="store_true", help="print the runs, one a line, and stop")
    add("--index", type=_whole_number(0), metavar="I", help="only this run, counted from 0")
    add("--ranks-per-run", type=_whole_number(1), metavar="N", help="run side by side on groups of N ranks")


def _declare_benchmark(parser: _Parser) -> None:
    meaning = "a TOML file of your methods, and settings of the machine, as in data.path=FOLDER"
    _declare_run(parser, meaning=meaning, out="runs/benchmark/ and the task's name")
    add = parser.add_argument
    add("--task", default="fashion_mnist", metavar="NAME", help="fashion_mnist (the default), cifar10, or a TOML file")
    add("--standard", action="store_true", help="run the standard methods too, in place of their stored results")
    add("--ranks-per-run", type=_whole_number(1), default=1, metavar="N", help="ranks for each run (default: 1)")
    add("--measure", choices=_MEASURES, help="a table of only this, with a column for each population")
    add("--table", type=_with_home_expanded, metavar="FILE", help="also save the table, as .tex, .csv or .md")
    add("--figure", type=_with_home_expanded, metavar="FILE", help="save the figure, as .png, .pdf or .svg")


def _declare_plan(parser: _Parser) -> None:
    _declare_settings(parser)
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON")
    add("--index", type=_whole_number(0), metavar="I", help="which run of a sweep, counted from 0")
    add(
        "--ranks",
        type=_whole_number(1, 2**20),
        metavar="N",
        help="also predict a round on N ranks, by timing one rank's share",
    )


def _declare_report(parser: _Parser) -> None:
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="DIR", help="runs, or folders of runs")
    add("--out", type=Path, metavar="FILE", help="the page (default: report.html in DIR, or here if there are several)")
    add("--target", metavar="X", help="a score to reach: 0.8 for the table's own, or loss=0.5, perplexity=20")
    add("--at", type=float, metavar="SECONDS", help="the scores at that simulated time")
    add("--columns", action="append", metavar="A,B", help="only these columns, such as accuracy,time_to_target")
    add("--figures", type=Path, metavar="DIR", help="also save each figure there as PDF and PNG")
    add("--table", type=Path, metavar="FILE", help="also save the table, as .tex, .csv or .md")
    add("--tuned", action="store_true", help="only each case's best settings, by validation samples")


def _declare_evaluate(parser: _Parser) -> None:
    _declare_settings(parser, "DIR", _RUN_AND_KEYS)
    add = parser.add_argument
    add("--best", action="store_true", help=_BEST)
    add("--accept-changes", action="store_true", help="score it although your code has changed")
    add("--json", action="store_true", help="print JSON")


def _declare_export(parser: _Parser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a run, or for --table also a folder of runs")
    one_of = parser.add_mutually_exclusive_group(required=True).add_argument
    one_of("--table", metavar="NAME", help="rounds, updates, clients or timings")
    one_of("--model", type=Path, metavar="FILE", help="where to save the state dict")
    one_of("--adapter", type=Path, metavar="FOLDER", help="where to save the adapter, for peft")
    add("--personal", metavar="CLIENT", help="that client's own model, by its name or number")
    add("--capacity", type=float, metavar="LEVEL", help="the global model cut to that level of [capacity]")
    add("--best", action="store_true", help=_BEST)


def _declare_init(parser: _Parser) -> None:
    default = Path("experiment.toml")
    parser.add_argument("file", nargs="?", type=Path, default=default, metavar="FILE", help=f"default: {default}")


def _file_and_overrides(words: list[str]) -> tuple[Path | None, list[str]]:
    """Split off the first word if it is a file. A sweep's folders have `=` in their names, so existing decides."""
    if words and ("=" not in words[0] or os.path.exists(words[0])):  # noqa: PTH110
        return _with_home_expanded(words[0]), words[1:]
    return None, words


def _with_home_expanded(text: str) -> Path:
    return Path(text).expanduser()


def _whole_number(least: int, most: int = 10**18) -> Callable[[str], int]:
    """Return a parser of whole numbers within those limits."""

    def parse_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} should be a whole number from {least} on")
        if int(text) > most:
            raise argparse.ArgumentTypeError(f"{text} is over the limit of {most:,}")
        return int(text)

    return parse_number
