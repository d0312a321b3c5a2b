"""A GPU agrees with the CPU to rounding."""

import pytest
import torch
from cases import ALGORITHMS, BLOBS, FLOAT64, MODELS, OWN_ALGORITHM
from helpers import assert_close, cli, datasets, words
from vmapped_models import ATTENTION, RESNET

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]
CUDA = {"run": {"device": "cuda"}}
# A GPU draws other dropout masks.
EVERY = {
    name: case
    for name, case in (ALGORITHMS | OWN_ALGORITHM | MODELS).items()
    if name not in ("dropout", "raw_features")
}


@pytest.mark.parametrize("engine", ["auto", "single"])
def test_every_algorithm_and_model(run, engine):
    for case in EVERY.values():
        settings = (BLOBS, case, FLOAT64, {"run": {"engine": engine}})
        on_gpu = run(*settings, CUDA)
        on_cpu = run(*settings)
        assert on_gpu.launches[0]["devices"][0].startswith("cuda")
        assert_close(on_gpu.model, on_cpu.model, 1e-7)


@pytest.mark.parametrize("case", [RESNET, ATTENTION, MODELS["lstm"]], ids=["resnet", "attention", "lstm"])
def test_clients_share_the_kernels_of_any_model(run, case):
    on_gpu = run(BLOBS, case, FLOAT64, CUDA)
    assert on_gpu.launches[0]["engine"] == "vmapped"
    assert_close(on_gpu.model, run(BLOBS, case, FLOAT64).model, 1e-7)


def test_dropout_passes_the_check_and_repeats_itself(run):
    settings = (BLOBS, ATTENTION, {"model": {"args": {"dropout": 0.3}}}, CUDA)
    first = run(*settings)
    assert first.launches[0]["engine"] == "vmapped"
    assert_close(first.model, run(*settings).model, 1e-5)


def test_two_ranks_reduce_through_the_host_and_resume(run):
    settings = (BLOBS, ALGORITHMS["scaffold"], MODELS["batch_norm"], FLOAT64)
    cli("run", *words(*settings, CUDA), "--stop-after", 2, ranks=2, status=75)
    cli("run", *words(*settings, CUDA), ranks=2)
    assert_close(datasets("runs/default/checkpoint.h5", "model"), run(*settings).model, 1e-7)
