"""Robust rules against known values, and against updates that are not finite."""

import numpy as np
import pytest
from cases import BLOBS, NINE
from known_updates import FEDAVG, KNOWN, close, sending  # noqa: F401

from mpifed import BadInput
from mpifed.parallel.column_shards import ColumnShards
from mpifed.parallel.world import World
from mpifed.uploads.robust.preaggregation import average_buckets, mix_with_nearest
from mpifed.uploads.robust.updates import ShardedUpdates

ROBUST = KNOWN["robust"]
U = np.array(ROBUST["u"])
CLIPPING = {"kind": "centered_clipping", "radius": 1.5}
CLIPPED_BY_ROUND = list(ROBUST["centered_clipping"].values())[1:]


def sharded():
    shards = list(U.T[:, :, None])
    return ShardedUpdates(ColumnShards(3, World()), shards, len(U), previous=np.zeros(3), tolerate=ROBUST["f"], key=0)


def rows_of(updates):
    return [updates.weighted_sum(weights) for weights in np.eye(len(updates))]


@pytest.mark.parametrize(
    ("aggregator", "rounds", "expected"),
    [
        *(({"kind": kind}, 1, ROBUST[kind]) for kind in ("median", "trimmed_mean", "krum", "multi_krum")),
        ({"kind": "geometric_median"}, 1, ROBUST["geometric_median"]["after_10"]),
        ({"kind": "trimmed_mean", "mixing": True}, 1, ROBUST["mixing"]["then_trimmed_mean"]),
        (CLIPPING, 1, CLIPPED_BY_ROUND[0]),
        (CLIPPING, 2, np.sum(CLIPPED_BY_ROUND[:2], axis=0)),
    ],
)
def test_known_rules(sending, aggregator, rounds, expected):  # noqa: F811
    close(sending(U, FEDAVG, {"rounds": rounds, "aggregator": aggregator | {"tolerate": ROBUST["f"]}}).x, expected)


def test_known_buckets():
    updates = sharded()
    average_buckets(updates, 3, np.array(ROBUST["bucketing"]["order"]))
    close(rows_of(updates), ROBUST["bucketing"]["means"])


def test_known_mixtures():
    updates = sharded()
    mix_with_nearest(updates)
    close(rows_of(updates), ROBUST["mixing"]["mixed"])


def test_the_trace_shows_whom_a_rule_rejected(sending):  # noqa: F811
    updates = sending(U, FEDAVG, {"aggregator": {"kind": "multi_krum", "tolerate": ROBUST["f"]}}).updates
    assert np.flatnonzero(updates.coefficient).tolist() == ROBUST["multi_krum_rows"]


def test_the_traces_coefficients_reach_back_through_bucketing_and_mixing(sending):  # noqa: F811
    aggregator = {"kind": "krum", "tolerate": 1, "bucketing": 2, "mixing": True}
    result = sending(U, {"aggregator": aggregator}, steps=[1, 5] * 4)
    close(result.updates.coefficient @ U, result.x)


def test_a_rule_sees_normalized_updates(sending):  # noqa: F811
    case = ROBUST["fednova"]
    trimming = {"aggregator": {"kind": "trimmed_mean", "tolerate": ROBUST["f"]}}
    result = sending(case["deltas"], trimming, steps=[int(steps) for steps in case["A"]])
    close(result.x, case["trimmed_mean_update"])
    close(result.rounds.tau_eff[1], case["tau_eff"])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("poison", [np.nan, -np.inf, 3e38])
@pytest.mark.parametrize(
    "aggregator",
    [
        *({"kind": kind} for kind in ("median", "trimmed_mean", "krum", "multi_krum", "geometric_median")),
        {"kind": "centered_clipping", "radius": 1.0},
        {"kind": "median", "mixing": True},
    ],
    ids=str,
)
def test_no_value_stops_a_robust_rule(sending, aggregator, poison, dtype):  # noqa: F811
    deltas = np.concatenate([U[:6], np.full((2, 3), poison)])
    settings = {"aggregator": aggregator | {"tolerate": 2}, "run": {"dtype": dtype}}
    for compression in ({}, {"compression": {"kind": "sign", "error_feedback": True}}):
        assert np.abs(sending(deltas, FEDAVG, settings, compression).x).max() < 3


def test_too_many_attackers_end_the_run_as_diverged(run):
    attack = {"byzantine": {"kind": "gaussian", "sigma": 1e300, "count": 2}}
    run(BLOBS, NINE, attack, {"aggregator": {"kind": "median"}})
    run(BLOBS, NINE, attack, {"aggregator": {"kind": "trimmed_mean", "tolerate": 0}}, status="diverged")
    run(BLOBS, NINE, attack, status="diverged")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (
            {"aggregator": {"bucketing": 2}, "algorithm": {"kind": "feddyn", "alpha": 1}},
            "second vector, and aggregator.bucketing",
        ),
        *(
            ({"aggregator": {"kind": kind}}, f"aggregator.kind = {kind} needs aggregator.tolerate")
            for kind in ("trimmed_mean", "krum", "multi_krum")
        ),
        ({"aggregator": {"mixing": True}}, "aggregator.mixing needs aggregator.tolerate"),
        ({"aggregator": {"kind": "median"}, "cohort": {"renormalize": False}}, "no sample weights"),
    ],
)
def test_refusals(run, settings, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, settings)
