"""The personal models that `run.keep_best` keeps are those of a run that ends with their best round."""

import pytest
import torch
from cases import ALGORITHMS, BLOBS, NINE, PERSONAL
from helpers import assert_close, assert_same_bits, cli, words
from topology_cases import CLUSTERS

from mpifed.cli.main import main
from mpifed.saved_models.scoring import score_saved_model

KEEPING = {"rounds": 7, "partition": {"validation_fraction": 0.3}, "local": {"lr": 0.5}, "run": {"keep_best": True}}
ONLY_PERSONAL = {
    "fedbn": PERSONAL["fedbn"] | {"rounds": 16},
    "fedrep": PERSONAL["fedrep"],
    "local": ALGORITHMS["local"],
    "tuned with control variates": PERSONAL["fedper"] | {"algorithm": {"kind": "scaffold", "finetune_steps": 2}},
    "clusters": CLUSTERS,
}
WITH_A_GLOBAL_MODEL = {
    "ditto": ALGORITHMS["ditto"],
    "finetuned": PERSONAL["finetuned"],
    "gossip": {"topology": {"kind": "gossip", "graph": "ring"}},
}
CASES = ONLY_PERSONAL | WITH_A_GLOBAL_MODEL


def exported(folder, client, *flags):
    assert main(["export", str(folder), "--personal", str(client), "--model", "model.pt", *flags]) == 0
    return torch.load("model.pt")


@pytest.mark.parametrize("name", CASES)
def test_they_are_those_of_their_own_best_round(run, name):
    layers = (BLOBS, NINE, KEEPING, CASES[name])
    result = run(*layers)
    best = int(result.rounds.personal_validation_accuracy.idxmax())
    assert 0 < best < len(result.rounds) - 1
    up_to_there = run(*layers, {"rounds": best, "run": {"keep_best": False}}).folder
    for client in (0, 3):
        assert_close(exported(result.folder, client, "--best"), exported(up_to_there, client), 0)

    scores = score_saved_model(result.folder, [], best=True)
    if name in ONLY_PERSONAL:
        assert scores == score_saved_model(up_to_there, [], best=False)
    else:
        assert scores["round"] == result.rounds.validation_accuracy.idxmax()
    assert score_saved_model(result.folder, [], best=False)["personal_loss"] == result.rounds.personal_loss.iloc[-1]


@pytest.mark.mpi
def test_they_survive_resuming_on_other_ranks(run):
    layers = (BLOBS, NINE, CASES["ditto"], KEEPING)
    whole = run(*layers)
    best = int(whole.rounds.personal_validation_accuracy.idxmax())
    run(*layers, {"rounds": best}, out="out")
    cli("run", *words(*layers), "--out", "out", ranks=2)
    assert_same_bits("out", whole.folder)
    assert_close(exported("out", 3, "--best"), exported(whole.folder, 3, "--best"), 0)


def test_a_run_without_personal_models_has_no_best_ones(run, capsys):
    folder = run(BLOBS, KEEPING).folder
    assert main(["export", str(folder), "--best", "--personal", "0", "--model", "model.pt"]) == 2
    assert "holds no best personal models" in capsys.readouterr().err
