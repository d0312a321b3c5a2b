"""Nothing acts on what it could not yet know, and the gradients and bytes really used are the ones charged.

The kinds come from the schema, so a new cohort, work, algorithm or compressor is held to this with no new test.
"""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import BLOBS, FLOAT64
from helpers import layered
from kinds import ALGORITHM_KINDS, CAPACITY_KINDS, COHORT_KINDS, COMPRESSION_KINDS, TOPOLOGY_KINDS, WORK_KINDS
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from users_policies import policy as own_policy

from mpifed.algorithms.block import Block
from mpifed.randomness import Purpose, derive, uniform
from mpifed.schedule.factory import Devices, make_schedule, planned_rounds
from mpifed.schedule.work.rule import Costs

SAMPLES = np.array([9, 14, 1, 23, 8, 40, 17, 30])
STEP_SECONDS = np.array([1.0, 0.3, 2.0, 1.1, 0.7, 3.1, 0.5, 1.7])
COHORTS = COHORT_KINDS | {
    "first_arrivals": {"kind": "uniform", "size": 5, "keep": 3},
    "resting": {"kind": "uniform", "size": 2, "min_separation": 2},
    "buffered_resting": COHORT_KINDS["buffered"] | {"min_separation": 2},
    "own_policy": own_policy("OldestTwo"),
}
SETTING_STEPS = ("compass", "own_policy")
POLICIES = {
    f"{cohort}-{work}": {"cohort": COHORTS[cohort], "work": WORK_KINDS[work]}
    for cohort in COHORTS
    for work in WORK_KINDS
    if not ("concurrency" in COHORTS[cohort] and "seconds" in WORK_KINDS[work])  # which is refused
    and (work == "epochs" or cohort not in SETTING_STEPS)
}
POLICIES |= {
    "timeout": {"cohort": COHORTS["first_arrivals"], "work": {"timeout": 4.0}},
    "quorum": {"cohort": {"kind": "uniform", "size": 4, "quorum": 3}, "work": {"timeout": 4.0}},
}
ALGORITHMS = {
    **{
        kind: {"algorithm": table, "local": {"mu": 0.1 * (kind == "fedprox")}}
        for kind, table in ALGORITHM_KINDS.items()
    },
    "fedasync": {"algorithm": ALGORITHM_KINDS["fedasync"], "cohort": COHORT_KINDS["buffered"] | {"buffer": 1}},
    "sam": {"algorithm": ALGORITHM_KINDS["fedrep"], "local": {"sam_radius": 0.1}},
    "variance_reduced": {"algorithm": {"variance_reduction": True}},
    "hessian_free": {"algorithm": ALGORITHM_KINDS["perfedavg"] | {"hessian_free": True}},
}
EACH_KIND = {
    **{f"cohort-{kind}": {"cohort": table} for kind, table in COHORTS.items()},
    **{f"cohort-{kind}": {"cohort": COHORTS[kind], "work": {"epochs": 1}} for kind in SETTING_STEPS},
    **{f"work-{kind}": {"work": table} for kind, table in WORK_KINDS.items()},
    **{f"algorithm-{kind}": layer for kind, layer in ALGORITHMS.items()},
    **{f"compression-{kind}": {"compression": table} for kind, table in COMPRESSION_KINDS.items()},
    **{f"topology-{kind}": {"topology": table, "cohort": {"size": 2}} for kind, table in TOPOLOGY_KINDS.items()},
}
SLICES = {f"capacity-{kind}": {"capacity": table} for kind, table in CAPACITY_KINDS.items() if kind != "lora"}
SMALL = {
    "rounds": 3,
    "clock": {"step_seconds": STEP_SECONDS[:5].tolist()},
    "run": {"engine": "single", "eval_every": 0},
}


def online(stays):
    """Each stay is a client, a start and an end."""
    Path("online.csv").write_text("client,start,end\n" + "".join(",".join(map(str, stay)) + "\n" for stay in stays))
    return {"clock": {"availability": "online.csv"}}


def planned(*layers, rounds=6):
    experiment = layered({"clock": {"step_seconds": STEP_SECONDS.tolist()}, "local": {"batch_size": 8}}, *layers)
    devices = Devices.read(experiment, len(SAMPLES))
    schedule = make_schedule(experiment, SAMPLES, SAMPLES / SAMPLES.sum(), Costs(1, 100, 100), devices)
    return list(planned_rounds(schedule, rounds))


def before(moment, plans):
    return [(plan.end.time, plan.jobs.tolist(), plan.idle_seconds.tolist()) for plan in plans if plan.end.time < moment]


def stays_with_a_future(moment, future_seed):
    """All futures share one past, in which the clients come and go. At `moment` each one's own future begins."""
    past = np.random.default_rng(0)
    future = np.random.default_rng(future_seed)
    for client in range(len(SAMPLES)):
        changes = np.cumsum(past.uniform(1, [3, 25] * 20))
        changes = np.r_[changes[changes < moment], moment + np.cumsum(future.uniform(0, 6, 4))]
        changes = np.r_[changes, 1e6] if len(changes) % 2 else np.r_[changes[:-1], 1e6]
        yield from ((client, start, end) for start, end in changes.reshape(-1, 2))


@pytest.mark.parametrize("policy", POLICIES)
def test_who_is_online_later_changes_no_schedule_before(policy):
    compared = 0
    for seed, moment in enumerate((6.0, 11.0, 19.0, 33.0)):
        rough = {"seed": seed, "clock": {"jitter": 0.3, "dropout": 0.1, "latency_seconds": 0.1}}
        one, other = (
            before(moment, planned(POLICIES[policy], rough, online(stays_with_a_future(moment, future))))
            for future in (1, 2)
        )
        assert one == other
        compared += len(one)
    assert compared


@pytest.mark.parametrize("policy", POLICIES)
def test_a_random_dropout_changes_nothing_before_it_happens(policy):
    chance = 0.15
    compared = 0
    for seed in range(8):
        steady = planned(POLICIES[policy], {"seed": seed})
        jobs = np.concatenate([*(plan.jobs for plan in steady), steady[-1].end.in_flight])
        shares = uniform(derive(jobs["key"], Purpose.DROPOUT)) / chance
        lengths = jobs["steps"] * STEP_SECONDS[jobs["client"]] * jobs["batch_size"] / 8
        first_dropout = (jobs["start_time"] + shares * lengths)[shares < 1].min(initial=np.inf) - 1e-9
        shaky = planned(POLICIES[policy], {"seed": seed, "clock": {"dropout": chance}})
        assert before(first_dropout, shaky) == before(first_dropout, steady)
        compared += len(before(first_dropout, steady))
    assert compared


@pytest.mark.parametrize("kind", EACH_KIND | SLICES)
def test_what_happens_later_changes_nothing_that_was_learned_before(run, kind):
    """The client that arrives last in round 2 leaves just before that. In a causal run, all is as it was till then."""
    layers = (BLOBS, SMALL, (EACH_KIND | SLICES)[kind], {"run": {"eval_every": 1}})
    stayed = run(*layers, online((client, 0, 1e6) for client in range(5)))
    used = stayed.updates.query("round == 2 and status == 0")
    arrivals = used.start_time + used.compute_seconds
    leaver = used.client[arrivals.idxmax()]
    moment = arrivals.max() - 1e-3
    left = run(*layers, online((client, 0, moment if client == leaver else 1e6) for client in range(5)))
    assert (left.updates.status == 2).any()
    assert left.rounds[left.rounds.sim_time < moment].equals(stayed.rounds[:2])
    assert left.updates.query("round == 1").equals(stayed.updates.query("round == 1"))


BACKWARD_PASSES = []


class Counting(nn.Sequential):
    def __init__(self, shape, outputs):
        super().__init__(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, outputs))

    def forward(self, x):
        outputs = super().forward(x)
        if outputs.requires_grad:
            outputs.register_hook(lambda _: BACKWARD_PASSES.append(len(x)))
        return outputs


@pytest.mark.parametrize("kind", EACH_KIND)
def test_the_clock_charges_for_each_backward_pass(run, kind):
    """Round 2 of 3 has no evaluation, whose passes are free."""
    so_far = {}
    layers = (BLOBS, SMALL, EACH_KIND[kind])
    result = run(*layers, model=Counting, on_round=lambda row: so_far.update({row["round"]: len(BACKWARD_PASSES)}))
    used = result.updates.query("round == 2 and status == 0")
    seconds_a_pass = STEP_SECONDS[used.client] * used.batch_size / BLOBS["local"]["batch_size"]
    assert 0 < so_far[2] - so_far[1] == pytest.approx((used.compute_seconds / seconds_a_pass).sum())
    assert max(BACKWARD_PASSES[so_far[1] : so_far[2]]) <= used.batch_size.max()


@pytest.mark.parametrize("kind", ALGORITHMS)
def test_the_clock_charges_for_each_vector_that_clients_get(run, monkeypatch, kind):
    read = set()
    make_block = Block.__init__

    class Noting(dict):
        def __getitem__(self, name):
            read.add(name)
            return super().__getitem__(name)

    monkeypatch.setattr(Block, "__init__", lambda *given: make_block(*given[:-1], Noting(given[-1])))
    first, later = (run(BLOBS, SMALL, ALGORITHMS[kind], {"rounds": rounds}) for rounds in (1, 2))
    learned = sum(values.nbytes for name, values in later.model.items() if (values != first.model[name]).any())
    assert set(later.updates.bytes_down) == set(later.updates.bytes_up) == {learned * (1 + len(read))}


class ForwardProducts(TorchDispatchMode):
    """Counts the multiply-adds of the linear layers' forward passes."""

    products = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.addmm.default:
            self.products += len(args[1]) * args[2].numel()
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("kind", SLICES)
def test_the_clock_charges_for_the_products_and_the_values_of_a_slice(run, kind):
    """Round 3 of 4 has no evaluation. Only a slice's own values may reach the server."""
    layers = (BLOBS, SMALL, SLICES[kind], {"cohort": {"size": 1}, "local": {"weight_decay": 0.1, "batch_size": 1}})
    narrow = {"capacity": {"levels": [0.5]}} if "levels" in SLICES[kind]["capacity"] else {}
    so_far = {}
    with ForwardProducts() as seen:
        result = run(*layers, narrow, {"rounds": 4}, on_round=lambda row: so_far.update({row["round"]: seen.products}))
    (job,) = result.updates.query("round == 3").itertuples()
    whole_products = 5 * 7 + 7 * 3
    assert so_far[3] - so_far[2] == pytest.approx(whole_products * job.compute_seconds / STEP_SECONDS[job.client])

    first, later = (run(*layers, narrow, {"rounds": rounds}) for rounds in (1, 2))
    learned = sum(values[values != first.model[name]].nbytes for name, values in later.model.items())
    assert set(later.updates.bytes_down) == set(later.updates.bytes_up) == {learned}


class Tied(nn.Module):
    """Two layers share a weight. With `frozen`, two more share a frozen one."""

    def __init__(self, frozen):
        super().__init__()
        self.first, self.second, self.head = (nn.Linear(5, size, bias=False) for size in (5, 5, 3))
        self.second.weight = self.first.weight
        self.fixed = nn.Sequential(*[nn.Linear(5, 5, bias=False).requires_grad_(False)] * (2 * frozen))

    def forward(self, x):
        return self.head(self.second(self.first(self.fixed(x)).tanh()))


def top_k_bytes(vector, _):
    kept = np.count_nonzero(vector)
    return 8 * kept + math.ceil(min(kept * math.ceil(math.log2(len(vector))), len(vector)) / 8)


def qsgd_bytes(vector, _):
    buckets = [np.abs(vector[first : first + 16]) for first in range(0, len(vector), 16)]
    assert all(len(set(bucket.round(12))) <= 4 for bucket in buckets), "two bits, and one for the sign"
    return 8 * len(buckets) + math.ceil(3 * len(vector) / 8)


def rounded_bytes(vector, _):
    assert np.allclose(100 * vector, (100 * vector).round()) and np.abs(100 * vector).max() < 128
    return len(vector)


BYTES_NEEDED = {
    "top_k": top_k_bytes,
    "random_k": lambda vector, _: 8 * np.count_nonzero(vector) + 8,
    "qsgd": qsgd_bytes,
    "sign": lambda vector, _: 8 * len(set(np.abs(vector).round(12))) + math.ceil(len(vector) / 8),
    "low_rank": lambda _, matrices: sum(8 * np.linalg.matrix_rank(one, 1e-12) * sum(one.shape) for one in matrices),
    "python": rounded_bytes,
}
"""To write down what reached the server, from its distinct matrices and from those as one vector."""


@pytest.mark.parametrize(
    ("model", "frozen"),
    [
        ({}, False),
        ({}, True),
        ({"send": "trainable"}, True),
        ({"personal": ["head.*"]}, False),
        ({"personal": ["second.*"]}, False),
    ],
    ids=["tied", "frozen_too", "trainable_only", "personal_head", "personal_tied"],
)
@pytest.mark.parametrize("kind", COMPRESSION_KINDS)
def test_the_clock_charges_for_the_bytes_that_reach_the_server(run, kind, model, frozen):
    torch.manual_seed(0)
    module = Tied(frozen).double()
    alone = {"rounds": 1, "cohort": {"size": 1}, "algorithm": {"kind": "fedavg"}, "clock": {"uplink_mbps": 0.008}}
    result = run(BLOBS, SMALL, FLOAT64, alone, {"compression": COMPRESSION_KINDS[kind], "model": model}, model=module)
    changes = {name: values - module.state_dict()[name].numpy() for name, values in result.model.items()}
    moved = {name: change for name, change in changes.items() if change.any()}
    personal = {"head.*": "head.weight", "second.*": "first.weight"}.get(*model.get("personal", [None]))
    matrices = [changes[name] for name in ("first.weight", "head.weight") if name != personal]
    frozen_bytes = 200 * (frozen and "send" not in model)
    if kind != "none":
        needed = BYTES_NEEDED[kind](np.concatenate([one.ravel() for one in matrices]), matrices) + frozen_bytes
    elif "send" in model:
        needed = sum(one.nbytes for one in matrices)
    else:  # a state dict, which holds a tied tensor under each of its names
        needed = sum(one.nbytes for one in moved.values()) + 2 * frozen_bytes
    assert result.updates.bytes_up.tolist() == [needed]
    assert result.updates.link_seconds.tolist() == pytest.approx([needed / 1000])
