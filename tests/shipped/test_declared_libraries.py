"""setup.cfg names every library that the package imports."""

import configparser
import re
import sys

from helpers import ROOT


def test_every_library_that_is_imported_is_declared():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lists = (
        setup["options"]["install_requires"],
        *map(setup["options.extras_require"].get, ("parquet", "excel", "libsvm", "privacy", "huggingface")),
    )
    declared = set(re.findall(r"^[\w-]+", "\n".join(lists), re.MULTILINE))
    source = "".join(file.read_text() for file in (ROOT / "mpifed").rglob("*.py"))
    imported = set(
        re.findall(r"^ *(?:from (\w+)[\w.]* import|import (\w+)(?:[.\w]*)(?: as \w+)?$)", source, re.MULTILINE)
    )
    names = {"".join(pair) for pair in imported} - set(sys.stdlib_module_names) - {"mpifed"}
    projects = {"PIL": "pillow", "bs4": "beautifulsoup4", "pydantic_core": "pydantic", "dp_accounting": "dp-accounting"}
    projects |= {"python_calamine": "python-calamine", "sklearn": "scikit-learn"}
    assert "torch" in names and {projects.get(name, name) for name in names} <= declared
