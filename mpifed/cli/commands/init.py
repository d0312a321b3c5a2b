"""`mpifed init`."""

from argparse import Namespace
from importlib import resources

from mpifed.errors import writing_files


def init(arguments: Namespace) -> int:
    """Write a commented experiment file, but never over an existing one."""
    template = resources.files("mpifed.experiment").joinpath("template.toml").read_text()
    with writing_files(arguments.file, "Choose another name."), arguments.file.open("x") as file:
        file.write(template.replace("THIS_FILE", arguments.file.name))
    print(f"Wrote {arguments.file}. Run it with `mpifed run {arguments.file}`.")
    return 0
