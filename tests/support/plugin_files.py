"""A user's files with a part of every kind, for tests that edit, move or protect them."""

from pathlib import Path

from helpers import own

PLUGINS = """
import mpifed, torch
import gains

def model(shape, outputs):
    return torch.nn.Linear(shape[0], outputs)

def loss(outputs, targets):
    return gains.GAIN * torch.nn.functional.cross_entropy(outputs, targets)

def transform(x):
    return gains.GAIN * x

class Part(mpifed.Algorithm):
    def train(self, block):
        return mpifed.Update(gains.GAIN * (block.descend() - block.start))
    def select(self, choice):
        from lately import first
        return first(choice.online)
    def combine(self, updates):
        return updates.by_coordinate(lambda rows: rows.mean(0))
    def compress(self, update, *others):
        return update
    def upload_bytes(self, *sizes):
        return 1
"""
USES = {
    "model.factory": {"model": {"kind": "python", "factory": "mine.py:model"}},
    "data.transform": {"data": {"kind": "python", "factory": own("blobs"), "transform": "mine.py:transform"}},
    "model.loss": {"model": {"loss": "mine.py:loss"}},
    "model.metrics": {"model": {"metrics": {"own": "mine.py:loss"}}},
    **{
        f"{section}.factory": {section: {"kind": "python", "factory": "mine.py:Part"}}
        for section in ("algorithm", "cohort", "compression", "aggregator")
    },
}
OWN = USES["algorithm.factory"]


def write_plugins(folder=Path(), gain=1):
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(PLUGINS)
    (folder / "gains.py").write_text(f"GAIN = {gain}\n")
    (folder / "lately.py").write_text("def first(clients): return clients[:2]\n")


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))
