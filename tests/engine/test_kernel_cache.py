"""When the kernels are compiled, and that any CPU's give the same bits.

These are the only tests that compile for themselves. All others share one compilation of each precision.
"""

import ast
import logging
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from cases import BLOBS, EVERY_CASE, FLOAT64, MODELS, SINGLE_ONLY
from graph_cases import GRAPHS
from helpers import assert_close, assert_same_bits, call, cli, datasets, own, words, write_sweep

import mpifed
from mpifed.cli.main import main
from mpifed.engine.compiled import loading
from mpifed.engine.compiled.cpu import vector_bits
from mpifed.engine.compiled.kernels import constants
from mpifed.engine.compiled.machine_code import read_module
from mpifed.engine.compiled.program import MODULE_OF_KIND

PACKAGE = Path(mpifed.__file__).parent
COMPILES = "Compiling the float32 kernels"
COMPILER = "mpifed.engine.compiled.kernels.signatures"
AVX2_NODE = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def copy_of_the_archives(dtype):
    """Copy the shared kernels into the folder `cache`, and return the copies by their modules."""
    loading.load_all(getattr(torch, dtype))
    folder = Path("cache/kernels")
    folder.mkdir(parents=True, exist_ok=True)
    modules = {loading.ENTRY_POINTS, *MODULE_OF_KIND.values()}
    return {module: Path(shutil.copy(loading.archive_path(dtype, module), folder)) for module in modules}


def copy_of_the_package():
    """Copy the source into the folder `site`, with new times, and return the environment that imports it."""
    shutil.copytree(PACKAGE, "site/mpifed", copy_function=shutil.copy, ignore=shutil.ignore_patterns("__pycache__"))
    return {"PYTHONPATH": str(Path("site").absolute())}


def test_a_copy_of_the_package_at_another_path_and_time_compiles_nothing():
    copy_of_the_archives("float32")
    script = (
        "import sys, torch; from mpifed.engine.compiled import loading; "
        "loading.load_all(torch.float32); print(loading.__file__, 'numba' in sys.modules)"
    )
    printed = call([sys.executable, "-c", script], MPIFED_CACHE="cache", **copy_of_the_package())
    assert printed.stdout.split() == [str(Path("site/mpifed/engine/compiled/loading.py").absolute()), "False"]


def test_a_run_with_compiled_kernels_needs_no_numba(run):
    expected = run(BLOBS, MODELS["lenet"])
    Path("site").mkdir()
    Path("site/numba.py").write_text("raise SystemExit('Numba was imported')")
    search_path = os.pathsep.join(["site", os.environ["PYTHONPATH"]])
    errors = cli("run", *words(BLOBS, MODELS["lenet"]), "--out", "out", PYTHONPATH=search_path).stderr
    assert "The engine is compiled" in errors
    assert_same_bits("out", expected.folder)


@pytest.mark.parametrize("edited", ["program.py", "calling.py", "machine_code.py", "kernels/layers/dense.py"])
def test_an_edit_of_the_kernels_changes_their_key(edited, monkeypatch):
    usual = loading.archive_path("float32", "dense")
    shutil.copytree(PACKAGE / "engine/compiled", "compiled")
    monkeypatch.setattr(loading, "__file__", "compiled/loading.py")
    assert loading.archive_path("float32", "dense") == usual
    with Path("compiled", edited).open("a") as source:
        source.write("\n")
    assert loading.archive_path("float32", "dense") != usual


def test_a_new_value_of_a_constant_changes_their_key(monkeypatch):
    usual = loading.archive_path("float32", "dense")
    monkeypatch.setattr(constants, "CROP_PADDING", 2)
    assert loading.archive_path("float32", "dense") != usual


def test_numbas_file_of_settings_changes_their_key():
    usual = loading.archive_path("float32", "dense")
    Path(".numba_config.yaml").write_text("cpu_name: generic")
    assert loading.archive_path("float32", "dense") != usual


def test_the_kernels_import_nothing_that_their_key_leaves_out():
    """A number from any other module would stay in the cached machine code after that module had changed."""
    compiled = PACKAGE / "engine/compiled"
    interface = ("program", "calling", "machine_code")
    sources = {compiled / f"{name}.py" for name in interface} | set(compiled.glob("kernels/**/*.py"))
    sources.remove(compiled / "kernels/constants.py")
    imported = set()
    for source in sources:
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.ImportFrom):
                imported |= {f"{node.module}.{alias.name}" for alias in node.names}
    in_the_key = tuple(f"mpifed.engine.compiled.{name}." for name in ("kernels", *interface))
    from_outside = {name for name in imported if name.startswith("mpifed.") and not name.startswith(in_the_key)}
    assert from_outside == {"mpifed.engine.compiled.cpu.vector_bits", "mpifed.ragged.Array"}


def test_a_cache_that_cannot_be_replaced_costs_a_compilation_and_nothing_else(run, monkeypatch, caplog):
    expected = run(BLOBS)
    archive = copy_of_the_archives("float32")[loading.ENTRY_POINTS]
    ready_made = read_module(archive)
    archive.unlink()
    (archive / "in the way").mkdir(parents=True)  # This stops root too, which a lack of permission does not.
    monkeypatch.setattr(loading, "_compile", lambda dtype, name: ready_made)
    monkeypatch.setenv("MPIFED_CACHE", "cache")
    loading.load_kernels.cache_clear()
    with caplog.at_level(logging.INFO, "mpifed"):
        found = run(BLOBS)
    assert COMPILES in caplog.text
    assert "cannot be kept" in caplog.text
    assert_same_bits(found.folder, expected.folder)


@pytest.mark.slow
def test_sixteen_ranks_replace_a_damaged_cache_by_one_compilation(run):
    archives = copy_of_the_archives("float32")
    archive = archives["dense"]
    with archive.open("r+b") as file:
        file.seek(archive.stat().st_size // 2)
        file.write(bytes(50))
    cache = {"MPIFED_CACHE": "cache", "PYTHONPROFILEIMPORTTIME": "1"}  # Only a rank that compiles imports Numba.
    first = cli("run", *words(BLOBS), "--out", "first", ranks=16, **cache)
    assert first.stderr.count(COMPILES) == 1
    assert first.stderr.count(COMPILER) == 1
    assert set(archive.parent.glob("*.zip")) == set(archives.values())
    again = cli("run", *words(BLOBS), "--out", "again", ranks=2, **cache)
    assert COMPILES not in again.stderr
    assert COMPILER not in again.stderr
    assert_same_bits("first", "again")
    assert_same_bits("first", run(BLOBS).folder)


@pytest.mark.slow
@pytest.mark.parametrize("bits", ["128", "256", "512"])
def test_each_vector_width_is_prepared_apart_and_gives_the_same_model(bits):
    """With 256 bits, everything else is also held to AVX2, as on an older node."""
    copy_of_the_archives("float32")
    copy_of_the_archives("float64")
    node = {"MPIFED_CACHE": "cache", "MPIFED_VECTOR_BITS": bits}
    if bits == "256" and torch.backends.cpu.get_cpu_capability() == "AVX512":
        node |= AVX2_NODE
    has_compiled = COMPILES in cli("prepare", *words(BLOBS), **node).stderr
    assert has_compiled == (int(bits) != vector_bits())

    every_layer = MODELS["lenet"] | {"model": {"kind": "python", "factory": own("every_layer")}}
    cases = {name: case for name, case in EVERY_CASE.items() if name not in SINGLE_ONLY}
    cases |= {"every_layer": every_layer, "every_layer_float64": every_layer | FLOAT64} | GRAPHS
    sweep = write_sweep("sweep.toml", BLOBS, cases)
    assert COMPILES not in cli("sweep", sweep, "--out", bits, **node).stderr
    assert main(["sweep", str(sweep), "--out", "native"]) == 0
    for name in cases:
        native = datasets(Path("native", name, "checkpoint.h5"), "model")
        assert_close(datasets(Path(bits, name, "checkpoint.h5"), "model"), native, 0)
