"""Following the examples on a page of the manual."""

import re
from pathlib import Path

from helpers import ROOT, call

EXAMPLE = re.compile(r"<!-- (?:file: (\S+)|run) -->\n```\w+\n(.*?)```", re.DOTALL)


TUTORIAL = ROOT / "docs/tutorial.md"


def follow(page):
    for file, text in EXAMPLE.findall(page.read_text()):
        Path(file).write_text(text) if file else call(["sh", "-ec", text])
