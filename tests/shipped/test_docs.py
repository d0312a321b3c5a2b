"""The manual's examples run, and its generated parts and links are current."""

import doctest
import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import ROOT, call, require
from manual import EXAMPLE, TUTORIAL, follow

import mpifed

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LEARNING = {
    "extending.md": ["top_k", "moon", "fedsam"],
    "uploads.md": ["parts"],
    "clock.md": ["oort"],
    "asynchrony.md": ["paced"],
}
"""It submits a job, so the tests with SLURM follow it."""


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text()) and page != TUTORIAL],
    ids=lambda page: page.name,
)
def test_examples(page):
    follow(page)
    if page.name == "extending.md":
        assert mpifed.read_trace("runs/mine").rounds.metric_auc.iloc[-1] > 0.9
    for name in LEARNING.get(page.name, ()):
        losses = mpifed.read_trace(f"runs/{name}").rounds.test_loss
        assert losses.iloc[-1] < losses[0]


@pytest.mark.parametrize("name", mpifed.__all__)
def test_every_public_name_has_an_example_that_runs(name):
    found = doctest.DocTestFinder().find(getattr(mpifed, name), name, globs={"mpifed": mpifed})
    assert (
        found[0].name == name and found[0].examples and f"::: mpifed.{name}\n" in (ROOT / "docs/python.md").read_text()
    )
    assert not any(doctest.DocTestRunner().run(example).failed for example in found)


@pytest.mark.slow
def test_the_notebook_runs():
    require(find_spec("nbclient"), "needs the docs extra")
    import nbclient
    import nbformat

    nbclient.execute(nbformat.read(ROOT / "docs/notebook.ipynb", as_version=4), cwd=".")
    assert mpifed.read_trace("runs/notebook").rounds.unseen_accuracy.iloc[-1] > 0.8
    assert Path("methods.tex").read_text().count("lr=") == 3


@pytest.mark.slow
def test_the_site_builds_with_no_warning():
    require(find_spec("mkdocs"), "needs the docs extra")
    call(["mkdocs", "build", "--strict", "--config-file", ROOT / "mkdocs.yml", "--site-dir", Path("site").absolute()])
    assert "Run an experiment, or resume it" in Path("site/python/index.html").read_text()


def test_generated_pages_are_current():
    for page, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]():
        assert page.read_text() == text, "run `make docs`"


def test_every_study_is_shown_whole_and_no_best_rate_is_at_its_grids_edge():
    page = "".join(file.read_text() for file in (ROOT / "docs").glob("studies*.md"))
    for job in (ROOT / "jobs/studies").glob("*.toml"):
        assert re.search(rf"`make study-{job.stem}`, \d+ minute", page) and f"studies/{job.stem}.csv, by" in page
    assert "the grid's edge" not in page and "not run" not in page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, heading in re.findall(r"\]\(([^)#:]*)(?:#([\w-]+))?\)", page.read_text()):
        linked = page.parent / (target or page.name)
        assert linked.exists()
        if heading:
            assert re.search(rf"^#+ {heading.replace('-', '.')}$", linked.read_text(), re.MULTILINE | re.IGNORECASE)
