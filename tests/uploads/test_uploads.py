"""Attacks, compression and robust rules, against a plain loop and against known values."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cases import BLOBS, FLOAT64, NINE, UPLOADS
from helpers import assert_close, checkpointed, own
from known_updates import FEDAVG, KNOWN, close
from reference_uploads import UploadsReference
from torch import nn
from users_code import blobs

from mpifed import BadInput
from mpifed.experiment.uploads import Sparse
from mpifed.models.layout import Slot
from mpifed.parallel.slices import Slices
from mpifed.parallel.world import World
from mpifed.uploads import compressors
from mpifed.uploads.robust import rules
from mpifed.uploads.robust.updates import Updates

COMPRESSION, ROBUST = KNOWN["compression"], KNOWN["robust"]
V, U = np.array(COMPRESSION["v"]), np.array(ROBUST["u"])


def drawing(values):
    return SimpleNamespace(random_sample=lambda _: np.array(values), standard_normal=lambda _: np.array(values))


@pytest.mark.parametrize("name", UPLOADS)
def test_matches_a_plain_loop(run, name):
    torch.manual_seed(1)
    module = nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 3))
    torch.save(module.state_dict(), "start.pt")
    result = run(BLOBS, NINE, FLOAT64, {"model": {"init": "start.pt"}}, UPLOADS[name])
    reference = UploadsReference(result.config, blobs(**NINE["data"]["args"]), module).replay(result)
    assert_close(result.model, reference.state_dict())
    if reference.clip_norms:
        close(result.rounds.clip_norm[1:], reference.clip_norms)
    if count := result.config["byzantine"]["count"]:
        assert result.clients.byzantine.sum() == count


@pytest.mark.parametrize("engine", ["single", "stacked"])
def test_flipped_labels_reach_every_engine(run, engine):
    settings = (BLOBS, NINE, FLOAT64, UPLOADS["label_flip_fedavg"])
    assert_close(run(*settings, {"run": {"engine": engine}}).model, run(*settings).model)


def test_known_compressed_vectors():
    qsgd, low_rank = COMPRESSION["qsgd"], COMPRESSION["low_rank"]
    close(compressors.TopK(3).compress(V, None), COMPRESSION["top_3"])
    close(compressors.Sign().compress(V, None), COMPRESSION["sign"]["sent"])
    close(compressors.Qsgd(3, 8, True).compress(V, drawing(qsgd["uniforms"])), qsgd["sent"])
    close(compressors.Qsgd(3, 8, False).compress(V, drawing(qsgd["uniforms"])) * (1 + qsgd["omega"]), qsgd["sent"])
    projection = compressors.LowRank(2, [Slot("W", 0, (5, 4))])
    close(projection.compress(np.ravel(low_rank["W"]), drawing(low_rank["G"])), np.ravel(low_rank["sent"]))
    assert projection.upload_bytes(20, 4) == 4 * 2 * (5 + 4)
    for compressor in (compressors.Qsgd(3, 8, True), projection, compressors.Sign(), compressors.TopK(3)):
        assert not compressor.compress(np.zeros(20), np.random.RandomState(0)).any()


def test_random_compressors_are_unbiased_with_their_known_variance():
    subsets = [drawing(1.0 - np.isin(range(8), chosen)) for chosen in itertools.combinations(range(8), 3)]
    scaled, plain = (np.array([compressors.RandomK(3, it).compress(V, one) for one in subsets]) for it in (True, False))
    close(scaled.mean(0), V)
    close(((scaled - V) ** 2).sum(1).mean(), COMPRESSION["random_3"]["variance"])
    close(((plain - V) ** 2).sum(1).mean(), COMPRESSION["random_3"]["unscaled_squared_error"])
    grid = np.array([compressors.Qsgd(3, 8, True).compress(V, drawing([at])) for at in (np.arange(9999) + 0.5) / 9999])
    assert grid.mean(0) == pytest.approx(V, abs=1e-3)
    assert ((grid - V) ** 2).sum(1).mean() == pytest.approx(COMPRESSION["qsgd"]["variance"], abs=1e-3)


@pytest.mark.parametrize("case", COMPRESSION["bytes"], ids=lambda case: case["d"])
def test_known_bytes(sending, case):
    sparse, zeros = {"share": case["share"]}, np.zeros((1, case["d"]))
    assert compressors.make_compressor(Sparse(kind="top_k", **sparse), [Slot("", 0, (case["d"],))]).k == case["k"]
    for kind, keys in {"top_k": sparse, "random_k": sparse, "qsgd": {"bits": case["bits"]}, "sign": {}}.items():
        updates = sending(zeros, {"compression": {"kind": kind, **keys}, "run": {"dtype": "float32"}}).updates
        assert (updates.bytes_up[0], updates.bytes_down[0]) == (case[kind], case["dense"])


def test_the_error_is_kept_in_normalized_units(sending, monkeypatch):
    case, top_1 = COMPRESSION["error_feedback"], {"kind": "top_k", "share": 0.25, "error_feedback": True}
    for number, (delta, normalizer) in enumerate(zip(case["deltas"], case["A"], strict=True), 1):
        monkeypatch.setattr("mpifed.algorithms.weighting.normalizers", lambda *_, a=normalizer: np.array([float(a)]))
        result = sending([delta], {"rounds": number, "compression": top_1, "algorithm": {"tau_eff": 1}}, out="out")
        close(result.x, np.sum(case["sent"][:number], axis=0))
    close(checkpointed("out")["client_state/compression.error/client 0"], case["final_error"])


def test_a_smaller_upload_leaves_more_steps_and_buffers_go_whole(run):
    slow = {"work": {"kind": "deadline", "seconds": 10}, "clock": {"uplink_mbps": 8e-6 * 264 / 8}}
    whole, signs = (run(BLOBS, slow, {"compression": {"kind": kind}}).updates for kind in ("none", "sign"))
    assert (set(whole.bytes_up), set(whole.steps), set(signs.bytes_up), set(signs.steps)) == ({264}, {2}, {13}, {9})
    normed = run(BLOBS, {"model": {"kind": "python", "factory": own("batch_norm")}, "compression": {"kind": "sign"}})
    size = sum(values.size for key, values in normed.model.items() if key.endswith(("weight", "bias")))
    assert set(normed.updates.bytes_down - normed.updates.bytes_up) == {4 * size - 4 - -(-size // 8)}


@pytest.mark.parametrize(
    ("aggregator", "rounds", "expected"),
    [
        *(({"kind": kind}, 1, ROBUST[kind]) for kind in ("median", "trimmed_mean", "krum", "multi_krum")),
        ({"kind": "geometric_median"}, 1, ROBUST["geometric_median"]["after_10"]),
        ({"kind": "trimmed_mean", "mixing": True}, 1, ROBUST["mixing"]["then_trimmed_mean"]),
        *(
            (
                {"kind": "centered_clipping", "radius": 1.5},
                rounds,
                np.sum([*ROBUST["centered_clipping"].values()][1:][:rounds], 0),
            )
            for rounds in (1, 2)
        ),
    ],
)
def test_known_rules(sending, aggregator, rounds, expected):
    close(sending(U, FEDAVG, {"rounds": rounds, "aggregator": aggregator | {"tolerate": ROBUST["f"]}}).x, expected)


def test_the_trace_shows_whom_a_rule_rejected(sending):
    updates = sending(U, FEDAVG, {"aggregator": {"kind": "multi_krum", "tolerate": ROBUST["f"]}}).updates
    assert np.flatnonzero(updates.coefficient).tolist() == ROBUST["multi_krum_rows"]
    result = sending(
        U, {"aggregator": {"kind": "krum", "tolerate": 1, "bucketing": 2, "mixing": True}}, steps=[1, 5] * 4
    )
    close(result.updates.coefficient @ U, result.x)


def test_known_buckets_and_mixtures():
    def rows_after(step, *arguments):
        updates = Updates(Slices(3, World()), list(U.T[:, :, None]), len(U), np.zeros(3))
        step(updates, *arguments)
        return [updates.weighted_sum(row) for row in np.eye(len(updates))]

    close(rows_after(rules.bucket, 3, np.array(ROBUST["bucketing"]["order"])), ROBUST["bucketing"]["means"])
    close(rows_after(rules.mix, ROBUST["f"]), ROBUST["mixing"]["mixed"])


def test_a_rule_sees_normalized_updates(sending):
    case, trimming = ROBUST["fednova"], {"aggregator": {"kind": "trimmed_mean", "tolerate": ROBUST["f"]}}
    result = sending(case["deltas"], trimming, steps=[int(steps) for steps in case["A"]])
    close(result.x, case["trimmed_mean_update"])
    close(result.rounds.tau_eff[1], case["tau_eff"])


@pytest.mark.parametrize(("kind", "name"), [("alie", "alie_1_5"), ("ipm", "ipm_2")])
@pytest.mark.parametrize("scale", [1, 1e-6])
def test_known_collusions(sending, kind, name, scale):
    mean = sending(scale * U, FEDAVG, {"byzantine": {"kind": kind, "clients": [6, 7]}}).x / scale
    np.testing.assert_allclose((8 * mean - U[:6].sum(0)) / 2, ROBUST["attacks"][name], atol=1e-13 / scale + 1e-10)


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
def test_no_value_stops_a_robust_rule(sending, aggregator, poison, dtype):
    deltas, feedback = np.concatenate([U[:6], np.full((2, 3), poison)]), {"kind": "sign", "error_feedback": True}
    settings = {"aggregator": aggregator | {"tolerate": 2}, "run": {"dtype": dtype}}
    for more in ({}, {"compression": feedback}):
        assert np.abs(sending(deltas, FEDAVG, settings, more).x).max() < 3


def test_too_many_attackers_end_the_run_as_diverged(run):
    attack = {"byzantine": {"kind": "gaussian", "sigma": 1e300, "count": 2}}
    run(BLOBS, NINE, attack, {"aggregator": {"kind": "median"}})
    run(BLOBS, NINE, attack, {"aggregator": {"kind": "trimmed_mean", "tolerate": 0}}, status="diverged")
    run(BLOBS, NINE, attack, status="diverged")


SIGN = {"compression": {"kind": "sign"}}


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (SIGN | {"algorithm": {"kind": "scaffold"}}, r"second vector, which \[compression\]"),
        ({"aggregator": {"bucketing": 2}, "algorithm": {"kind": "feddyn", "alpha": 1}}, r"which \[aggregator\]"),
        (SIGN | {"algorithm": {"variance_reduction": True}}, "Variance reduction sends"),
        (SIGN | {"algorithm": {"kind": "local"}}, "sends nothing"),
        (
            SIGN | {"algorithm": {"kind": "python", "factory": own("Remembering"), "args": {"carry": 0}}},
            "Remembering.server_state sends a second vector",
        ),
        (
            UPLOADS["sign_feedback_fedavg"] | {"cohort": {"kind": "buffered", "concurrency": 2, "buffer": 2}},
            "synchronous",
        ),
        ({"aggregator": {"kind": "krum"}}, "needs aggregator.tolerate"),
        ({"aggregator": {"kind": "median"}, "cohort": {"renormalize": False}}, "no sample weights"),
        ({"byzantine": {"kind": "ipm"}}, "who attacks"),
        ({"byzantine": {"kind": "ipm", "count": 6}}, "only 5 clients"),
        ({"byzantine": {"kind": "ipm", "clients": [5]}}, "from 0 to 4"),
        (
            {
                "byzantine": {"kind": "label_flip", "count": 1},
                "data": {"factory": own("line")},
                "model": {"loss": "mse"},
            },
            "needs classes",
        ),
        ({"compression": {"kind": "python", "factory": own("RandomHalf")}}, "no method compress"),
    ],
)
def test_refusals(run, settings, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, settings)


@pytest.mark.parametrize(
    ("section", "methods", "reason"),
    [
        ("compression", "upload_bytes = lambda *_: 9; compress = lambda self, v, r: v[1:]", "shaped like its vector"),
        ("compression", "upload_bytes = compress = lambda *_: None", "Return a number of bytes"),
        ("aggregator", "combine = lambda self, u: u.by_coordinate(lambda rows: rows.mean(1))", "Reduce over axis 0"),
        ("aggregator", "combine = lambda self, u: u.distances_to(0)", "one number for each parameter"),
        ("aggregator", "combine = lambda self, u: 1 / 0", r"Part.combine failed \(ZeroDivisionError"),
        ("cohort", "select = lambda self, choice: [7]", "clients of choice.online"),
        ("cohort", "select = lambda self, choice: choice.online > 1", "clients of choice.online"),
        ("cohort", "select = lambda *_: [0]; remember = lambda self, memory, _: memory.update(a={})", "keeps 'a'"),
    ],
)
def test_mistakes_in_a_users_part(run, tmp_path, section, methods, reason):
    (tmp_path / "part.py").write_text(f"class Part: {methods}")
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, {section: {"kind": "python", "factory": "part.py:Part"}})
