"""A part is known by its traits, and its settings cost no heavy import."""

import ast
import sys

import pytest
from helpers import ROOT, call

from mpifed import BadInput, Experiment
from mpifed.experiment.combinations import CONFLICTS, refuse_conflicts
from mpifed.experiment.registry import PARTS, part

LOADING_ALL = """
import sys
from mpifed.experiment.registry import PARTS, Kinds
for section in PARTS:
    dict(Kinds(section))
print(*sys.modules)
"""


def test_settings_need_no_heavy_library():
    loaded = call([sys.executable, "-c", LOADING_ALL]).stdout.split()
    assert "pydantic" in loaded
    assert not {"torch", "mpi4py", "numba", "pandas", "matplotlib", "pyarrow"}.intersection(loaded)


def compared_kinds(tree):
    """Yield the line of each comparison or `match` on the kind of a section."""
    for node in ast.walk(tree):
        subject = node.left if isinstance(node, ast.Compare) else getattr(node, "subject", None)
        is_kind = isinstance(subject, ast.Attribute) and subject.attr == "kind"
        if is_kind and ast.unparse(subject.value).rpartition(".")[2] in PARTS:
            yield node.lineno


def test_no_code_asks_for_a_parts_kind():
    assert list(compared_kinds(ast.parse('experiment.cohort.kind == "buffered"'))) == [1]
    found = [
        f"{file.relative_to(ROOT)}:{line}"
        for file in (ROOT / "mpifed").rglob("*.py")
        for line in compared_kinds(ast.parse(file.read_text()))
    ]
    assert not found


@pytest.mark.parametrize("section", [name for name in PARTS if name != "local"])
def test_every_part_holds_its_own_settings(section):
    """A local solver is settings alone, since each engine has its own code for it."""
    for kind in PARTS[section]:
        assert "kind" in part(section, kind).Settings.model_fields


@pytest.mark.parametrize("conflict", CONFLICTS, ids=lambda conflict: f"{conflict.first.name}-{conflict.second.name}")
def test_a_conflict_needs_both_traits_and_names_both_causes(conflict):
    refuse_conflicts({conflict.first: "one.key"})
    refuse_conflicts({conflict.second: "other.key"})
    with pytest.raises(BadInput, match=r"one\.key .*, and other\.key "):
        refuse_conflicts({conflict.first: "one.key", conflict.second: "other.key"})


def test_a_trait_may_depend_on_a_key():
    Experiment(local={"kind": "adamw"}, algorithm={"normalize_by": "steps"})
    with pytest.raises(BadInput, match=r"algorithm\.normalize_by = solver needs .* local\.kind = adamw"):
        Experiment(local={"kind": "adamw"})
