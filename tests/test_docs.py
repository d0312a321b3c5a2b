"""The manual's examples run, and its generated parts and links are current."""

import re
import runpy
from pathlib import Path

import pytest
from helpers import ROOT, call

import mpifed

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LEARNING = {"extending.md": ["top_k", "moon", "fedsam"], "uploads.md": ["parts"], "clock.md": ["oort"]}
EXAMPLE = re.compile(r"<!-- (?:file: (\S+)|run) -->\n```\w+\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples(page):
    for file, text in EXAMPLE.findall(page.read_text()):
        Path(file).write_text(text) if file else call(["sh", "-ec", text])
    if page.name == "extending.md":
        assert mpifed.read_trace("runs/mine").rounds.metric_auc.iloc[-1] > 0.9
    for name in LEARNING.get(page.name, ()):
        losses = mpifed.read_trace(f"runs/{name}").rounds.test_loss
        assert losses.iloc[-1] < losses[0]


def test_generated_pages_are_current():
    for page, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]():
        assert page.read_text() == text, "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, heading in re.findall(r"\]\(([^)#:]*)(?:#([\w-]+))?\)", page.read_text()):
        linked = page.parent / (target or page.name)
        assert linked.exists()
        if heading:
            assert re.search(rf"^#+ {heading.replace('-', '.')}$", linked.read_text(), re.MULTILINE | re.IGNORECASE)
