"""A run whose code is edited between its launches, and a run's inputs, which nothing may replace."""

import json
import shutil
import sys
from argparse import Namespace
from collections import deque, namedtuple
from dataclasses import dataclass
from pathlib import Path

import h5py
import pandas as pd
import pytest
import torch
from cases import BLOBS
from helpers import SMALL, assert_same_bits, call, contents, words
from torch import nn
from torch.nn import functional

import mpifed
from mpifed import Algorithm, BadInput, Update
from mpifed.cli.main import main
from mpifed.experiment.keys import _REFERENCE_KEYS
from mpifed.reporting.runs import load_series

PLUGINS = """
import mpifed, torch
import gains

def model(shape, outputs):
    return torch.nn.Linear(shape[0], outputs)

def loss(outputs, targets):
    return gains.GAIN * torch.nn.functional.cross_entropy(outputs, targets)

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


@pytest.fixture(autouse=True)
def plugins(in_scratch_folder):
    write_plugins()


@pytest.mark.parametrize("key", sorted({*_REFERENCE_KEYS, "model.metrics"} - {"data.factory"}))
def test_edited_code_neither_resumes_nor_gives_the_old_result(run, key):
    """A factory of data is judged by the data that it gives."""
    run(SMALL, USES[key], {"rounds": 1}, out="out")
    before = contents("out")
    edit("mine.py", "return 1", "return 2")
    for rounds in (1, 2):
        with pytest.raises(BadInput, match=r"code has changed.*mine\.py.*accept_changes=True"):
            run(SMALL, USES[key], {"rounds": rounds}, out="out")
    assert contents("out") == before


@pytest.mark.parametrize(("file", "old", "new"), [("gains.py", "1", "2"), ("lately.py", "2", "3")])
def test_an_imported_file_counts_even_before_it_is_imported(run, file, old, new):
    run(SMALL, OWN, {"rounds": 1}, out="out")
    edit(file, old, new)
    with pytest.raises(BadInput, match=f"code has changed.*in {file}"):
        run(SMALL, OWN, out="out")


def test_comments_layout_and_a_move_are_no_change(run):
    run(SMALL, OWN, {"rounds": 1}, out="out")
    write_plugins(Path("moved"))
    edit(
        "moved/mine.py", "class Part(mpifed.Algorithm):", '# Mine.\n\nclass Part(\n mpifed.Algorithm,\n):\n    "Docs."'
    )
    edit("moved/gains.py", "GAIN = 1", "GAIN=(1)  # for now\nif __name__ == '__main__': print(GAIN)")
    resumed = run(SMALL, OWN, {"algorithm": {"factory": "moved/mine.py:Part"}}, out="out")
    assert_same_bits(resumed.folder, run(SMALL, OWN).folder)


def test_an_accepted_change_takes_effect_and_is_recorded():
    command = ["run", *words(SMALL, OWN), "--out", "out"]
    assert main([*command, "--stop-after", "1"]) == 75
    edit("gains.py", "1", "0")
    assert main(command) == 2
    assert main([*command, "--accept-changes", "--stop-after", "1"]) == 75
    assert main(command) == 0
    trace = mpifed.read_trace("out")
    assert [launch["accepted_changes"] for launch in trace.launches] == [[], ["gains.py"], []]
    assert trace.rounds.test_loss[0] != trace.rounds.test_loss[1] == trace.rounds.test_loss[3]
    assert main([*command[:-1], "again", "seed=1"]) == 0
    mixed, pure = (one.name for one in load_series([Path("out"), Path("again")])[0])
    assert "to round 1 then" in mixed and "then" not in pure


def test_a_fix_needs_no_flag_before_the_first_round(run):
    edit("gains.py", "1", "float('nan')")
    run(SMALL, OWN, out="out", status="diverged")
    edit("gains.py", "float('nan')", "1")
    assert_same_bits(run(SMALL, OWN, out="out").folder, run(SMALL, OWN).folder)


def test_an_accepted_fix_revives_a_diverged_run(run):
    slip = "(gains.GAIN if block.round < 2 else float('nan')) * (block"
    edit("mine.py", "gains.GAIN * (block", slip)
    run(SMALL, OWN, out="out", status="diverged")
    edit("mine.py", slip, "gains.GAIN * (block")
    assert_same_bits(run(SMALL, OWN, out="out", accept_changes=True).folder, run(SMALL, OWN).folder)


def test_a_sweep_is_refused_before_it_trains_and_only_for_code_that_it_uses():
    settings = SMALL | {"rounds": 1, "cases": {"plain": {}, "own": OWN}}
    mpifed.sweep(settings, out="out")
    edit("gains.py", "1", "2")
    with pytest.raises(BadInput, match=r"Run own: Your code has changed"):
        mpifed.sweep(settings | {"rounds": 2}, out="out")
    assert len(mpifed.read_trace("out/plain").rounds) == 2
    mpifed.sweep(settings | {"rounds": 2}, out="out", accept_changes=True)
    assert mpifed.read_trace("out/plain").launches[-1]["accepted_changes"] == []


def test_two_plugins_each_import_their_own_neighbour():
    write_plugins(Path("still"), gain=0)
    cases = {"moving": OWN, "still": {"algorithm": {"kind": "python", "factory": "still/mine.py:Part"}}}
    losses = mpifed.sweep(SMALL | {"cases": cases}, out="out").groupby("case").test_loss.nunique()
    assert losses.to_dict() == {"moving": 4, "still": 1}


def test_a_trace_that_records_no_code_is_compared_byte_for_byte(run):
    run(SMALL, OWN, {"rounds": 1}, out="out")
    with h5py.File("out/trace.h5", "r+") as file:
        launch = json.loads(file.attrs["launches"])[0]
        file.attrs["launches"] = json.dumps(
            [{key: launch[key] for key in launch.keys() - {"code", "accepted_changes"}}]
        )
    for name, old, new in (("gains.py", "1", "2"), ("mine.py", "return 1", "return 2")):
        edit(name, old, new)
        with pytest.raises(BadInput, match="code has changed"):
            run(SMALL, OWN, out="out")
        edit(name, new, old)
    run(SMALL, OWN, out="out")


def scaled_loss(arguments):
    calls = []

    def loss(outputs, targets):
        calls.append(len(targets))
        return arguments.factor * functional.cross_entropy(outputs, targets)

    return {"model": {"loss": loss}}


def scaled_algorithm(arguments):
    class Scaled(Algorithm):
        def train(self, block):
            return Update(arguments.factor * (block.descend() - block.start))

    return {"algorithm": Scaled()}


def scaled_module(arguments):
    class Scaled(nn.Linear):
        def forward(self, x):
            return arguments.factor * super().forward(x)

    return {"model": nn.Sequential(Scaled(60, 10))}


def other_layers(arguments):
    layer = (nn.ReLU, nn.Tanh)[arguments.factor - 1]
    return {"model": lambda shape, outputs: nn.Sequential(nn.Linear(shape[0], outputs), layer())}


@pytest.mark.parametrize("passed", [scaled_loss, scaled_algorithm, scaled_module, other_layers])
def test_what_a_passed_object_reads_counts_and_the_rest_of_the_script_does_not(passed):
    def launch(**arguments):
        return mpifed.run(SMALL | passed(Namespace(**arguments)) | {"rounds": arguments["rounds"]}, out="out")

    launch(rounds=1, factor=1)
    launch(rounds=2, factor=1)
    with pytest.raises(BadInput, match="code has changed"):
        launch(rounds=2, factor=2)


def test_a_script_may_seed_its_model_with_the_runs_seed():
    def make(shape, outputs):
        torch.manual_seed(seed)
        return nn.Linear(shape[0], outputs)

    for seed in range(2):
        mpifed.run(SMALL | {"seed": seed}, model=make, out=f"runs/{seed}")
    assert "variant" not in mpifed.read_runs("runs")


@dataclass
class Config:
    gain: float
    seed: int
    rounds: int
    out: str


def gain_in(settings):
    return settings.gain


class Keeping(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.settings, self.out = args, nn.Linear(60, 10)
        self.shift = torch.randn(60, generator=torch.Generator().manual_seed(args.seed))

    def forward(self, x):
        return gain_in(self.settings) * self.out(x + self.shift)


class KeepingTable(nn.Linear):
    def __init__(self, config):
        super().__init__(60, 10)
        self.config = config

    def forward(self, x):
        return self.config.get("gain", 1) * super().forward(x)


@pytest.mark.parametrize("kind", [Namespace, Config, dict, namedtuple("Row", "gain seed rounds out")])
def test_of_the_settings_that_a_model_keeps_only_those_count_that_it_reads(kind, monkeypatch):
    def launch(seed, rounds, gain=1):
        settings = kind(gain=gain, seed=seed, rounds=rounds, out=f"runs/{seed}")
        monkeypatch.setitem(globals(), "args", settings)  # as in a script
        model = (KeepingTable if kind is dict else Keeping)(settings)
        mpifed.run(SMALL | {"seed": seed, "rounds": rounds}, model=model, out=f"runs/{seed}")

    launch(seed=0, rounds=1)
    launch(seed=1, rounds=1)
    assert "variant" not in mpifed.read_runs("runs")
    launch(seed=0, rounds=2)
    with pytest.raises(BadInput, match="code has changed"):
        launch(seed=0, rounds=2, gain=2)


def total(table):
    return sum(table.values())


class Holding(nn.Linear):
    def __init__(self, held, read):
        super().__init__(60, 10)
        self.branch_weights, self.read = held, read

    def forward(self, x):
        return float(self.read(self.branch_weights)) * super().forward(x)


class Summing(Holding):
    def forward(self, x):
        return (self.branch_weights["a"] + total(self.branch_weights)) * nn.Linear.forward(self, x)


HOLDERS = {
    "tuple": lambda gain: Holding((gain, 0.9), sum),
    "tensor": lambda gain: Holding(torch.tensor([gain]), sum),
    "series": lambda gain: Holding(pd.Series([gain, 1]), sum),
    "deque": lambda gain: Holding(deque([gain]), sum),
    "distribution": lambda gain: Holding(torch.distributions.Beta(gain, 1.0), lambda beta: beta.mean),
    "interval": lambda gain: Holding(pd.Interval(0, gain), lambda interval: interval.mid),
    "table": lambda gain: Summing({"a": 1, "b": gain}, None),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_an_edited_value_counts_whatever_holds_it(name):
    for rounds in (1, 2):
        mpifed.run(SMALL | {"rounds": rounds}, model=HOLDERS[name](1.0), out="out")
    with pytest.raises(BadInput, match="code has changed"):
        mpifed.run(SMALL | {"rounds": 2}, model=HOLDERS[name](2.0), out="out")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRU(60, 4), nn.utils.spectral_norm(nn.Linear(4, 10))

    def forward(self, x):
        return self.head(self.cell(x[None])[0][0])


def test_weights_that_a_layer_also_keeps_in_attributes_may_be_drawn_anew():
    for rounds in (1, 2):
        mpifed.run(SMALL | {"rounds": rounds}, model=Recurrent(), out="out")


NOTEBOOK = """
import linecache, numpy as np, torch, mpifed
data = lambda: dict(x=np.eye(20), y=np.arange(20) % 2, x_other=np.eye(20))
for cell, gain in enumerate(("1", "(  # one\\n1)", "2")):
    text = f"class Net(torch.nn.Linear):\\n    def forward(self, x): return {gain} * super().forward(x)\\n"
    linecache.cache[f"<cell {cell}>"] = (len(text), None, text.splitlines(True), f"<cell {cell}>")
    exec(compile(text, f"<cell {cell}>", "exec"))
    mpifed.run({"rounds": cell + 1}, out="out", data=data, model=lambda shape, outputs: Net(shape[0], outputs))
"""


def test_a_notebook_hears_the_notes_and_of_a_redefined_model():
    errors = call([sys.executable, "-c", NOTEBOOK], status=1).stderr
    assert "also holds x_other" in errors and "--" not in errors.splitlines()[-1]
    assert "reached round 2, in Net.forward." in errors


def test_state_on_a_users_part_is_refused_and_a_cache_is_not(run):
    settings = {"cohort": {"kind": "python", "factory": "part.py:Part"}}
    Path("part.py").write_text("class Part:\n def select(self, choice): self.last = 0; return [self.last]")
    run(BLOBS, settings)
    edit("part.py", "= 0", "= choice.round")
    with pytest.raises(BadInput, match=r"Part\.select changes self\.last"):
        run(BLOBS, settings)


@pytest.mark.parametrize("start", ["out", "out/checkpoint.h5", "out/checkpoint.previous.h5", "link.h5"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_run_never_replaces_its_starting_weights(run, start, overwrite):
    run(SMALL, out="out")
    Path("link.h5").symlink_to("out/checkpoint.h5")
    before = contents("out")
    with pytest.raises(BadInput, match=r"model\.init reads .* Choose another out=") as refusal:
        run(SMALL, {"model": {"init": start}}, out="out", overwrite=overwrite)
    assert contents("out") == before and "overwrite" not in str(refusal.value).partition("replace")[2]


def test_overwriting_keeps_the_other_files_in_the_folder(run):
    write_plugins(Path("out"))
    settings = (SMALL, OWN, {"algorithm": {"factory": "out/mine.py:Part"}})
    run(*settings, out="out")
    run(*settings, out="out", overwrite=True)
    write_plugins(Path("out/checkpoint.parts"))
    with pytest.raises(BadInput, match=r"algorithm\.factory reads"):
        run(*settings, {"algorithm": {"factory": "out/checkpoint.parts/mine.py:Part"}}, out="out", overwrite=True)
    assert Path("out/mine.py").exists() and Path("out/checkpoint.parts/mine.py").exists()


def test_a_sweep_never_replaces_what_another_of_its_runs_reads():
    mpifed.sweep(SMALL | {"cases": {"first": {}}}, out="out")
    chained = SMALL | {"cases": {"first": {}, "second": {"model": {"init": "out/first"}}}}
    mpifed.sweep(chained, out="out")
    before = contents("out/first")
    for settings, overwrite in ((chained, True), (chained | {"rounds": 5}, False)):
        with pytest.raises(BadInput, match=r"Run first: model\.init reads"):
            mpifed.sweep(settings, out="out", overwrite=overwrite)
    assert contents("out/first") == before


def test_exports_and_reports_never_replace_an_input(run, capsys):
    Path("rows.csv").write_text("a,label\n" + "".join(f"{row % 5}.5,{row % 2}\n" for row in range(40)))
    Path("devices.csv").write_text("step_seconds\n1\n")
    Path("experiment.toml").write_text("rounds = 1\n")
    table = {"rounds": 1, "data": {"kind": "csv", "path": "rows.csv"}, "partition": {"clients": 2}}
    run(table, out="first")
    assert main(["export", "first", "--model", "start.pt"]) == 0
    run(table, OWN, {"model": {"init": "start.pt"}, "clock": {"devices": "devices.csv"}}, out="out")
    shutil.rmtree("first")
    before = contents(".")
    for file in ("rows.csv", "devices.csv", "start.pt", "mine.py", "gains.py", "experiment.toml", "out/trace.h5"):
        writers = [("export", "--model"), ("report", "--out")] + [("report", "--table")] * file.endswith(".csv")
        for command, flag in writers:
            assert main([command, "out", flag, file]) == 2
            assert f"{flag} would replace {file}" in capsys.readouterr().err
    assert contents(".") == before
    assert main(["export", "out", "--model", "last.pt"]) == main(["export", "out", "--model", "last.pt"]) == 0
