"""`mpifed init`."""

from argparse import Namespace
from importlib import resources

from mpifed.errors import BadInput


def init(arguments: Namespace) -> int:
    """Write a commented experiment file, but never over an existing one."""
    template = resources.files("mpifed.experiment").joinpath("template.toml").read_text()
    try:
        with arguments.file.open("x") as file:
            file.write(template.replace("THIS_FILE", arguments.file.name))
    except OSError as error:
        raise BadInput(f"Cannot write {arguments.file}: {error.strerror}. Choose another name.") from None
    print(f"Wrote {arguments.file}. Run it with `mpifed run {arguments.file}`.")
    return 0
