"""LoRA of unequal ranks does what a plain loop does, in which each client has a peft model of its own rank."""

import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_close, assert_same_bits, cli, layered, require, write_sweep
from reference import Reference
from torch.nn.functional import cross_entropy
from torch.nn.utils import vector_to_parameters

import mpifed
from mpifed import BadInput
from mpifed.cli.main import main
from mpifed.randomness import Purpose, derive

pytestmark = pytest.mark.slow
RANK = 4
RANKS = {1: 4, 0.6: 3, 0.25: 1}
RANDOM = np.random.default_rng(0)
DATA = {"x": RANDOM.integers(1, 11, (18, 5)), "y": np.arange(18) % 3, "client": np.repeat([0, 1, 2], [4, 6, 8])}
DATA |= {"x_test": RANDOM.integers(1, 11, (9, 5)), "y_test": np.arange(9) % 3}


@pytest.fixture(scope="module")
def tuning(tmp_path_factory):
    require(find_spec("peft"), "needs the huggingface extra")
    import tiny_transformers

    folder = tmp_path_factory.mktemp("ranks")
    np.savez(folder / "data.npz", **DATA)
    lora = {"rank": RANK, "targets": ["q_proj", "v_proj"]}
    return {
        "rounds": 4,
        "data": {"kind": "npz", "path": str(folder / "data.npz")},
        "model": {"kind": "huggingface", "name": tiny_transformers.saved("llama", folder), "lora": lora},
        "local": {"lr": 0.2, "batch_size": 3, "weight_decay": 0.01},
        "cohort": {"kind": "uniform", "size": 2},
        "run": {"device": "cpu", "dtype": "float64", "eval_every": 0},
    }


def ranks(merge, **more):
    return {"capacity": {"kind": "lora", "assign": [0.6, 1, 0.25], "merge": merge, **more}}


def base_of(config):
    import transformers

    name = config["model"]["name"]
    return transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=3, pad_token_id=0).double()


def first_ranks(name, values, rank):
    return values[:, :rank] if "lora_B" in name else values[:rank] if "lora_A" in name else values


class Logits(torch.nn.Module):
    """A client's own peft model, which shows only the parameters that train."""

    def __init__(self, config, rank, state):
        import peft

        super().__init__()
        lora = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=["q_proj", "v_proj"], task_type="SEQ_CLS")
        self.network = peft.get_peft_model(base_of(config), lora).double()
        self.network.load_state_dict({key: first_ranks(key, state[key], rank) for key in state}, strict=False)
        self.frozen_a = config["model"]["lora"]["freeze_a"]

    def trained(self):
        named = self.network.named_parameters()
        return {key: one for key, one in named if one.requires_grad and not (self.frozen_a and "lora_A" in key)}

    def parameters(self):
        return iter(self.trained().values())

    def zero_grad(self):
        self.network.zero_grad()

    def forward(self, ids):
        return self.network(ids).logits


def trained_by(job, config, state):
    alone = Reference(config, DATA, Logits(config, RANKS[job.capacity], state))
    key = derive(config["seed"], Purpose.JOB, job.started, 0, job.client)
    delta = alone.train(job.client, key, alone.x, job.steps, config["local"]["lr"], None)
    vector_to_parameters(alone.x + delta, alone.module.parameters())
    return {key: values.detach() for key, values in alone.module.trained().items()}


def merged(merge, state, jobs, results):
    """Under FedNova each client's change counts c / p times, and then the rules of FedAvg apply."""
    sizes = [RANKS[width] for width in jobs.capacity]
    weights = jobs.weight.to_numpy()
    scales = jobs.coefficient.to_numpy() / weights
    new = dict(state)

    def factors(name, values, rank):
        pair = (name.replace("lora_A", "lora_B"), name.replace("lora_B", "lora_A"))
        return [first_ranks(key, values.get(key, state[key]), rank) for key in pair]

    for name in results[0]:
        products = (
            [torch.mm(*factors(name, *pair)) for pair in zip(results, sizes, strict=True)] if "lora_" in name else []
        )
        if products and merge == "svd":
            starts = [torch.mm(*factors(name, state, rank)) for rank in sizes]
            mean = sum(p * (d + s * (t - d)) for p, s, d, t in zip(weights, scales, starts, products, strict=True))
            left, values, right = torch.linalg.svd(mean)
            new[name] = left[:, :RANK] * values[:RANK] if "lora_B" in name else right[:RANK]
            continue
        shares = np.array([one.norm() for one in products]) if products and merge == "norm" else weights
        total = torch.zeros_like(state[name])
        for share, scale, rank, result in zip(shares / shares.sum(), scales, sizes, results, strict=True):
            start = first_ranks(name, state[name], rank)
            first_ranks(name, total, rank).add_(share * (start + scale * (result[name] - start)))
        new[name] = state[name].clone()
        first_ranks(name, new[name], max(sizes)).copy_(first_ranks(name, total, max(sizes)))
    return new


def effects(state):
    """The signs of an SVD's vectors are arbitrary, and its products are not."""
    products = {key: state[key] @ state[key.replace("lora_B", "lora_A")] for key in state if "lora_B" in key}
    return products | {key: values for key, values in state.items() if "lora_" not in key}


def with_frozen_factors(result):
    """The adapter of an export has them, and the checkpoint's model has not."""
    from safetensors.torch import load_file

    assert main(["export", str(result.folder), "--adapter", "whole"]) == 0
    adapter = load_file("whole/adapter_model.safetensors")
    frozen = {key.replace("lora_A", "lora_A.default"): values for key, values in adapter.items() if "lora_A" in key}
    return frozen | result.trace.state_dict()


@pytest.mark.parametrize(
    ("merge", "algorithm", "freeze_a"),
    [
        *((merge, algorithm, False) for merge in ("pad", "norm", "svd") for algorithm in ("fedavg", "fednova")),
        ("pad", "fedavg", True),
        ("norm", "fednova", True),
    ],
)
def test_each_merge_matches_the_plain_loop(run, tuning, merge, algorithm, freeze_a):
    layers = [
        tuning,
        {"algorithm": {"kind": algorithm}, "model": {"lora": tuning["model"]["lora"] | {"freeze_a": freeze_a}}},
    ]
    if merge == "svd":  # a product of too low a rank leaves some of the vectors open
        layers.append({"cohort": {"size": 3}})
    state = with_frozen_factors(run(*layers, {"rounds": 1, "server": {"lr": 1e-30}}))
    result = run(*layers, ranks(merge))

    rounds = result.updates.assign(started=result.updates["round"]).groupby("round")
    assert merge == "svd" or set(rounds.capacity.max()) == {1, 0.6}
    for _, jobs in rounds:
        state = merged(merge, state, jobs, [trained_by(job, result.config, state) for job in jobs.itertuples()])
    ours = with_frozen_factors(result)
    assert_close(effects(ours), effects(state))
    if merge != "svd":
        assert_close(ours, state)

    head = 3 * 8
    values = result.updates.capacity.map(RANKS) * 2 * 8 * (1 if freeze_a else 2) + head
    assert result.updates.bytes_up.tolist() == result.updates.bytes_down.tolist() == (8 * values).tolist()


@pytest.mark.parametrize("merge", ["pad", "norm"])
def test_a_factor_on_the_updates_scales_the_zeros_of_their_padding_too(run, tuning, merge):
    layers = (tuning, ranks(merge), {"rounds": 1, "algorithm": {"kind": "fedavg"}})
    scaled = run(*layers, {"cohort": {"renormalize": False}})
    factor = scaled.updates.coefficient.sum()
    assert factor != pytest.approx(1)
    assert_close(scaled.model, run(*layers, {"server": {"lr": factor}}).model, 1e-12)


def test_an_update_too_stale_to_count_erases_no_ranks(run, tuning):
    cohort = {"kind": "buffered", "concurrency": 3, "buffer": 1, "staleness_power": 60.0}
    clock = {"step_seconds": [10.0, 1.0, 1.5]}
    layers = (tuning, ranks("svd"), {"cohort": cohort, "clock": clock, "work": {"kind": "steps", "steps": 2}})
    before, after = (run(*layers, {"rounds": rounds}) for rounds in (1, 2))
    assert after.updates.capacity.tolist() == [1, 0.25]
    assert_close(effects(after.trace.state_dict()), effects(before.trace.state_dict()), 1e-12)


def test_the_norms_of_tiny_adapters_weigh_as_exactly_as_any(run, tuning):
    """One update's norm cancels."""
    layers = (tuning, {"rounds": 1, "cohort": {"size": 1}, "local": {"lr": 1e-6}})
    assert_close(run(*layers, ranks("norm")).model, run(*layers, ranks("pad")).model, 1e-13)


def test_with_equal_ranks_pad_is_plain_lora(run, tuning):
    layers = (tuning, {"server": {"kind": "adam"}, "run": {"dtype": "float32"}})
    assert_close(run(*layers, ranks("pad", assign=[1, 1, 1])).model, run(*layers).model, 0)


@pytest.mark.parametrize("freeze_a", [False, True])
def test_the_adapter_of_a_level_loads_in_peft_and_gives_its_score(run, tuning, freeze_a):
    import peft

    result = run(tuning, ranks("pad"), {"model": {"lora": tuning["model"]["lora"] | {"freeze_a": freeze_a}}})
    assert main(["export", str(result.folder), "--adapter", "cut", "--capacity", "0.6"]) == 0
    assert json.loads(Path("cut/adapter_config.json").read_text())["r"] == 3
    network = peft.PeftModel.from_pretrained(base_of(result.config), "cut").eval()
    loss = cross_entropy(network(torch.tensor(DATA["x_test"])).logits, torch.tensor(DATA["y_test"])).item()
    assert loss == pytest.approx(result.rounds["loss_at_0.6"].iloc[-1], abs=1e-6)
    assert loss != pytest.approx(result.rounds.test_loss.iloc[-1], abs=1e-5)


@pytest.mark.mpi
def test_each_merge_gives_the_same_bits_on_five_ranks_and_then_on_two(tuning):
    merges = ("pad", "norm", "svd")
    sweep = write_sweep("sweep.toml", tuning, {merge: ranks(merge) | {"run": {"threads": 1}} for merge in merges})
    assert main(["sweep", sweep, "--out", "one"]) == 0
    cli("sweep", sweep, "--out", "resumed", "--stop-after", 2, ranks=5, status=75)
    cli("sweep", sweep, "--out", "resumed", ranks=2)
    for merge in merges:
        assert_same_bits(Path("one", merge), Path("resumed", merge))


def test_an_svd_is_refused_where_its_factors_cannot_be_taken_as_they_are(tuning):
    with pytest.raises(BadInput, match=r"anew in each round, and server\.momentum"):
        layered(tuning, ranks("svd"), {"server": {"momentum": 0.9}})
    with pytest.raises(BadInput, match="makes a new A"):
        layered(tuning, ranks("svd"), {"model": {"lora": {"freeze_a": True}}})
    with pytest.raises(BadInput, match="error_feedback"):
        layered(tuning, ranks("svd"), {"compression": {"kind": "sign", "error_feedback": True}})
    with pytest.raises(BadInput, match="is personal"):
        mpifed.plan(
            layered(tuning, ranks("svd"), {"model": {"personal": ["*lora_A*"]}, "partition": {"test_fraction": 0.3}})
        )
