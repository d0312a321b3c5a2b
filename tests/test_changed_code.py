"""A run whose code is edited between its launches."""

import re
import sys
from pathlib import Path

import pytest
from cases import BLOBS
from helpers import SMALL, call, cli, words
from torch import nn


@pytest.mark.slow
def test_an_edit_of_an_imported_file_is_noticed():
    Path("layers.py").write_text("from torch.nn import Linear\nGAIN = 1\n")
    Path("mine.py").write_text("import layers\ndef make(shape, outputs): return layers.Linear(shape[0], outputs)\n")
    command = ("run", *words(SMALL), "model.kind=python", "model.factory=mine.py:make")
    cli(*command, "--stop-after", 1, status=75)
    assert "changed" not in cli(*command, "--stop-after", 1, status=75).stderr
    Path("layers.py").write_text("from torch.nn import Linear\nGAIN = 20\n")
    assert re.search("Your code has changed.*the module layers", cli(*command).stderr)


NOTEBOOK = """
import linecache, numpy as np, torch, mpifed
data = lambda: dict(x=np.eye(20), y=np.arange(20) % 2, x_other=np.eye(20))
for cell, gain in enumerate((1, 2)):
    text = f"class Net(torch.nn.Linear):\\n    def forward(self, x): return {gain} * super().forward(x)\\n"
    linecache.cache[f"<cell {cell}>"] = (len(text), None, text.splitlines(True), f"<cell {cell}>")
    exec(compile(text, f"<cell {cell}>", "exec"))
    mpifed.run({"rounds": 1}, out="out", data=data, model=lambda shape, outputs: Net(shape[0], outputs))
"""


def test_a_notebook_hears_the_notes_and_of_a_redefined_model():
    errors = call([sys.executable, "-c", NOTEBOOK]).stderr
    assert "also holds x_other" in errors and "--" not in errors
    assert re.search(r"Warning: Your code has changed.*Net\.forward.*overwrite=True", errors)


def test_extending_with_other_layers_gets_a_warning(run, caplog):
    for rounds, layer in ((1, nn.ReLU), (2, nn.ReLU), (3, nn.Tanh)):
        assert "code has changed" not in caplog.text
        run(BLOBS, {"rounds": rounds}, out="out", model=lambda *_, layer=layer: nn.Sequential(nn.Linear(5, 3), layer()))
    assert "code has changed" in caplog.text
