"""The vmapped engine gives the single engine's results, or hands over to it and says why."""

import pytest
from cases import ALGORITHMS, BLOBS, FLOAT64, MODELS, TASKS
from emulated_gpu import emulated_gpu
from helpers import assert_close, assert_same_bits
from vmapped_models import ATTENTION, RESNET, built

import mpifed
from mpifed.engine.stacked import losses
from mpifed.engine.vmapped import engine
from mpifed.models.tasks import loss_functions

SHORT = {"rounds": 2}
CUDA = {"run": {"device": "cuda"}}
VMAPPED = {"run": {"engine": "vmapped"}}
SINGLE = {"run": {"engine": "single"}}
SHARED = {
    **{name: MODELS[name] for name in ("Awkward", "lstm", "own_loss", "measured")},
    "named_inputs": TASKS["named_inputs"],
    "tokens": TASKS["tokens"] | ALGORITHMS["fednova_adamw"],
    "dropout": built("dropping_twice") | ALGORITHMS["scaffold"],
    "attention": ATTENTION,
    "resnet": RESNET,
}


def assert_same_run(one, other):
    assert_close(one.model, other.model, 1e-9)
    columns = ["train_loss", "test_loss"]
    assert_close(dict(one.rounds[columns]), dict(other.rounds[columns]), 1e-9, unmeasured=True)


@pytest.mark.parametrize("name", SHARED)
def test_it_agrees_with_the_single_engine(run, name, caplog):
    settings = (BLOBS, SHORT, SHARED[name], FLOAT64)
    assert_same_run(run(*settings, VMAPPED), run(*settings, SINGLE))
    assert "single engine" not in caplog.text


def test_a_clients_masks_do_not_depend_on_its_block(run, monkeypatch):
    settings = (BLOBS, SHORT, ATTENTION, {"model": {"args": {"dropout": 0.3}}}, FLOAT64, VMAPPED)
    together = run(*settings)
    monkeypatch.setattr(engine, "_MOST_CLIENTS_ON_A_CPU", 1)
    assert_same_run(together, run(*settings))


def test_a_resumed_run_has_the_same_bits(run):
    settings = (BLOBS, SHARED["dropout"], VMAPPED)
    run(*settings, {"rounds": 1}, out="out")
    assert_same_bits(run(*settings, SHORT, out="out").folder, run(*settings, SHORT).folder)


@pytest.mark.parametrize("case", [MODELS["batch_norm"], ATTENTION], ids=["batch_norm", "attention"])
def test_on_a_gpu_the_launches_do_not_grow_with_the_block(run, case):
    def counted(clients):
        alike = {
            "rounds": 1,
            "partition": {"kind": "iid", "clients": clients},
            "cohort": {"kind": "all"},
            "local": {"batch_size": 2},
            "work": {"kind": "steps", "steps": 1},
        }
        with emulated_gpu() as gpu:
            assert run(BLOBS, case, alike, CUDA).launches[0]["engine"] == "vmapped"
        return {kind: gpu.counts[kind] for kind in ("launches", "waits", "transfers")}

    few = counted(2)
    assert few == counted(8) and few["launches"] > 50


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (built("Branching"), "data-dependent control flow"),
        (built("DrawingFromPython"), "draws from NumPy's or Python's generator"),
        (built("DrawingNoise"), "draws for all clients at once"),
        (built("Clamping"), "writes to its own parameters"),
        (built("Hooked"), "backward hook"),
        (built("HookingItsOutputs"), "register a hook"),
        (built("HoldingItsWeight"), "outputs differ from those of the single engine"),
    ],
)
def test_what_clients_cannot_share_is_found_at_the_start(run, model, reason):
    with pytest.raises(mpifed.BadInput, match=f"fails its check, because .*{reason}.*run.engine = auto"):
        run(BLOBS, model, VMAPPED)


def test_a_batch_that_vmap_refuses_later_goes_to_the_single_engine(run, caplog):
    settings = (BLOBS, SHORT, built("BranchingOnPairs"), {"data": {"args": {"sizes": [7, 5, 12]}}}, FLOAT64)
    settings += ({"run": {"eval_batch_size": 2}},)
    assert_same_run(run(*settings, VMAPPED), run(*settings, SINGLE))
    assert caplog.text.count("Some batches go to the single engine") == 1


def test_a_faulty_kernel_on_the_device_leaves_the_run_to_the_single_engine(run, monkeypatch, caplog):
    sound = losses.STACKED_LOSSES[loss_functions.cross_entropy]
    monkeypatch.setitem(losses.STACKED_LOSSES, loss_functions.cross_entropy, lambda *given: 1.1 * sound(*given))
    with emulated_gpu():
        result = run(BLOBS, SHORT, FLOAT64, CUDA)
    assert "The stacked engine fails its check, because its gradients differ" in caplog.text
    assert result.launches[0]["engine"] == "single"
    assert_same_run(result, run(BLOBS, SHORT, FLOAT64, SINGLE))
