"""Rewrite the parts of the manual that come from the code: `make docs`."""

import json
import re
import sys
from importlib import import_module
from pathlib import Path

import pandas as pd

from mpifed.benchmarking.figure import save_figure
from mpifed.benchmarking.results import stored_results
from mpifed.benchmarking.standings import standings_of
from mpifed.benchmarking.tables import FullTable
from mpifed.benchmarking.task import Task
from mpifed.experiment.combinations import CONFLICTS
from mpifed.experiment.per_client import DISTRIBUTIONS
from mpifed.experiment.schema import Experiment
from mpifed.experiment.sections import SECTIONS, classes_of
from mpifed.experiment.traits import Trait
from mpifed.models.networks.lora import Lora
from mpifed.storage.columns import TABLES

MARK = "<!-- The rest of this page is written by docs/generate.py. -->"
STUDY = re.compile(r"(<!-- From analysis/studies/(\w+)\.csv, by docs/generate\.py\. -->\n\n)(?:\|.*\n|\n(?=\|))*")
CLAIMS = re.compile(r"(<!-- From the studies' CSV files, by docs/generate\.py\. -->\n\n)(?:\|.*\n)*")
STANDINGS = re.compile(r"(<!-- From the benchmark's stored results, by docs/generate\.py\. -->\n\n)(?:\|.*\n)*")
CLAIMING = ("quadratics", "synthetic", "fednova_table", "fednova_vgg", "niid_bench", "pfedme_synthetic", "pfedme_mnist")
STUDIES = Path(__file__).parents[1] / "analysis/studies"
sys.path.append(str(STUDIES))


def table(header, rows):
    return "\n".join("| " + " | ".join(cells) + " |" for cells in (header, ["---"] * len(header), *rows)) + "\n"


def default_of(field):
    if field.is_required():
        return "required"
    return "" if field.default in (None, {}, []) else f"`{json.dumps(field.default)}`"


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def section(title, kinds, has_default_kind=True):
    holders = {}
    for kind, owner in kinds.items():
        for key, field in owner.model_fields.items():
            if key != "kind":
                holders.setdefault((key, default_of(field), field.description), []).append(kind)
    if "" in kinds:
        return f"## {title}\n\n" + table(("Key", "Default", "Meaning"), [(f"`{key}`", *rest) for key, *rest in holders])
    rows = [
        (f"`{key}`", "all" if len(these) == len(kinds) else quoted(these), *rest)
        for (key, *rest), these in holders.items()
    ]
    default = " The first is the default." * has_default_kind
    return f"## {title}\n\nKinds: {quoted(kinds)}.{default}\n\n" + table(("Key", "Kinds", "Default", "Meaning"), rows)


def experiment_keys():
    top = [
        (f"`{key}`", default_of(field), field.description)
        for key, field in Experiment.model_fields.items()
        if key not in SECTIONS
    ]
    yield "## Top level\n\n" + table(("Key", "Default", "Meaning"), top)
    yield from (section(f"`[{name}]`", classes_of(name)) for name in SECTIONS)
    yield section("`model.lora`", {"": Lora})
    yield section("Distributions in `[clock]`", DISTRIBUTIONS, has_default_kind=False)
    yield combinations()


def combinations():
    rows = [(holders_of(first), holders_of(second)) for first, second, _ in CONFLICTS]
    introduction = "## Combinations\n\nSettings from the two sides of a row are refused together.\n\n"
    return introduction + table(("One side", "The other"), rows)


def holders_of(trait):
    """Name the trait, and the settings of the built-in parts that have it."""
    settings = []
    for name in SECTIONS:
        classes = classes_of(name)
        kinds_by_condition = {}
        for kind, settings_class in classes.items():
            for declared in settings_class.all_traits():
                if getattr(declared, "trait", declared) is trait:
                    kinds_by_condition.setdefault(declared, []).append(kind)
        for declared, kinds in kinds_by_condition.items():
            if isinstance(declared, Trait):
                settings.append(f"`{name}.kind` {quoted(kinds)}")
                continue
            values = quoted(json.dumps(value).strip('"') for value in declared.values if value is not None)
            words = [f"`{name}.{declared.key}`", "other than" if declared.is_negated and values else "", values]
            under = f"under {quoted(kinds)}" if len(kinds) < len(classes) else ""
            settings.append(" ".join(filter(None, [*words, under])))
    return f"What {trait.value}: {'; '.join(settings)}"


def trace_columns():
    for name, columns in TABLES.items():
        rows = [
            (f"`{key}`", "" if column.unit == "1" else column.unit, column.description)
            for key, column in columns.items()
        ]
        yield f"## `/{name}`\n\n" + table(("Column", "Unit", "Meaning"), rows)


def from_results(study, part):
    return getattr(import_module(study), part)(pd.read_csv(STUDIES / f"{study}.csv"))


def studies(text):
    claims = [claim for study in CLAIMING for claim in from_results(study, "claims")]
    text = CLAIMS.sub(lambda found: found[1] + table(("Published claim", "Our figure", "Does it hold?"), claims), text)
    return STUDY.sub(lambda found: found[1] + import_module("common").markdown(from_results(found[2], "tables")), text)


def benchmark():
    task = Task.read("fashion_mnist")
    return task, standings_of(stored_results(task))


def pages():
    standings = FullTable(*benchmark())
    page = Path(__file__).with_name("benchmark.md")
    yield page, STANDINGS.sub(lambda found: found[1] + table(standings.header(), standings.cells()), page.read_text())
    for name, parts in (("experiment.md", experiment_keys()), ("files.md", trace_columns())):
        page = Path(__file__).with_name(name)
        yield page, page.read_text().partition(MARK)[0] + "\n".join([f"{MARK}\n", *parts])
    for page in sorted(Path(__file__).parent.glob("studies*.md")):
        yield page, studies(page.read_text())


if __name__ == "__main__":
    for page, text in pages():
        page.write_text(text)
    save_figure(*benchmark(), Path(__file__).with_name("figures") / "benchmark.png")
    for picture in Path(__file__).with_name("figures").glob("*.png"):
        if (STUDIES / f"{picture.stem}.csv").exists():
            from_results(picture.stem, "figure").savefig(picture, dpi=130)
