"""Models, data and algorithms that are passed from Python as they are."""

import json
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from cases import BLOBS
from helpers import SMALL, assert_close, assert_same_bits, call, on_ranks, words
from torch import nn
from users_code import Remembering, blobs

import mpifed
from mpifed import BadInput
from mpifed.cli.main import main


def test_objects_give_what_their_references_do(run):
    network = nn.Sequential(nn.Flatten(), nn.Linear(5, 3))
    torch.save(network.state_dict(), "start.pt")
    Path("mine.py").write_text(
        "from torch import nn\ndef net(shape, outputs): return nn.Sequential(nn.Flatten(), nn.Linear(5, 3))"
    )
    model = {"model": {"kind": "python", "factory": "mine.py:net", "init": "start.pt"}}
    remembering = {"algorithm": {"kind": "python", "factory": "users_code:Remembering", "args": {"carry": 0.5}}}
    referenced = run(BLOBS, model, remembering)
    for number, algorithm in enumerate([Remembering(0.5), partial(Remembering, carry=0.5)]):
        passed = run(BLOBS, model=network, data=blobs(), algorithm=algorithm, out=str(number))
        assert_same_bits(passed.folder, referenced.folder)
    assert_close(network.state_dict(), torch.load("start.pt"), 0)


def test_an_object_with_other_settings_is_another_experiment():
    def run(dropout=0.1, carry=0.5, smoothing=0.1):
        network = nn.Sequential(nn.Dropout(dropout), nn.Linear(5, 3))
        settings = {"rounds": 1, "model": {"loss": nn.CrossEntropyLoss(label_smoothing=smoothing)}}
        return mpifed.run(
            mpifed.Experiment(**settings), model=network, data=blobs(), algorithm=Remembering(carry), out="out"
        )

    assert run().status == run().status == "finished"
    for change, key in {
        "dropout": "model.args.layers",
        "carry": "algorithm.args.carry",
        "smoothing": "model.loss",
    }.items():
        with pytest.raises(BadInput, match=f"different experiment: {key}"):
            run(**{change: 0.2})


def test_two_lambdas_stay_two_metrics():
    metrics = {"one": lambda outputs, targets: 1, "two": lambda outputs, targets: 2}
    rounds = mpifed.run(SMALL | {"model": {"metrics": metrics}}, out="out").rounds
    assert (rounds.metric_one[3], rounds.metric_two[3]) == (1, 2)


@pytest.mark.mpi
@pytest.mark.slow
def test_a_script_under_mpirun_needs_no_seed():
    script = """
import numpy, torch, mpifed
from mpi4py.MPI import COMM_WORLD
torch.manual_seed(COMM_WORLD.rank)
x = numpy.random.default_rng(0).normal(size=(64, 4))
objects = {"model": torch.nn.Linear(4, 2), "data": {"x": x, "y": x[:, 0] > 0}}
mpifed.run({"rounds": 2}, out=f"on{COMM_WORLD.size}", **objects)
rounds = mpifed.sweep({"rounds": 2, "sweep": {"seed": [0, 1]}}, out="swept", ranks_per_run=1, **objects)
assert len(rounds) == 6
"""
    for ranks in (2, 0):
        call(on_ranks(ranks, sys.executable, "-c", script))
    assert_same_bits("on1", "on2")
    assert_same_bits("on1", "swept/seed=0")


def test_plan_from_python_is_the_commands_json(capsys):
    assert main(["plan", *words(SMALL), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    found = mpifed.plan(SMALL)
    assert printed.pop("memory").keys() == found.pop("memory").keys()
    assert printed == found


def test_two_functions_of_one_name_are_two_data_sets():
    cases = {f"shift{n}": {"data": {"kind": "python", "factory": lambda n=n: blobs(test_shift=n)}} for n in (0, 1)}
    finals = mpifed.sweep({"rounds": 5, "cases": cases}, out="out").groupby("case").test_loss.last()
    assert finals.shift0 < finals.shift1


def test_a_case_takes_an_object_and_args_cannot_change_one():
    cases = {f"carry{carry}": {"algorithm": Remembering(carry)} for carry in (0, 1)}
    assert mpifed.sweep(SMALL | {"cases": cases}, out="out").groupby("case").test_loss.last().nunique() == 2
    with pytest.raises(BadInput, match=r"algorithm\.args cannot change an object"):
        mpifed.sweep(SMALL | {"sweep": {"algorithm.args.carry": [0.0, 1.0]}}, algorithm=Remembering(0.5), out="other")
