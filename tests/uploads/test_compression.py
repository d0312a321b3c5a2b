"""Compressors against known values, with their bytes and their error feedback."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from cases import BLOBS
from helpers import assert_same_bits, checkpointed, own
from known_updates import KNOWN, close, sending  # noqa: F401

from mpifed import BadInput
from mpifed.experiment import registry

COMPRESSION = KNOWN["compression"]
V = np.array(COMPRESSION["v"])
SIGN = {"compression": {"kind": "sign"}}
BUFFERED = {"cohort": {"kind": "buffered", "concurrency": 2, "buffer": 2}}


def compressor(kind, shapes=None, **keys):
    part = registry.part("compression", kind)
    return part(part.Settings(kind=kind, **keys), shapes or {})


def drawing(values):
    """Return a generator that draws these values."""
    return SimpleNamespace(random_sample=lambda _: np.array(values), standard_normal=lambda _: np.array(values))


def test_known_top_k_and_signs():
    close(compressor("top_k", share=3 / 8).compress(V, None), COMPRESSION["top_3"])
    close(compressor("sign").compress(V, None), COMPRESSION["sign"]["sent"])


def test_known_qsgd():
    case = COMPRESSION["qsgd"]
    unbiased = compressor("qsgd", bits=3, bucket_size=8)
    contracting = compressor("qsgd", bits=3, bucket_size=8, error_feedback=True)
    close(unbiased.compress(V, drawing(case["uniforms"])), case["sent"])
    close(contracting.compress(V, drawing(case["uniforms"])) * (1 + case["omega"]), case["sent"])


def test_known_low_rank():
    case = COMPRESSION["low_rank"]
    low_rank = compressor("low_rank", {"W": (5, 4)}, rank=2)
    close(low_rank.compress(np.ravel(case["W"]), drawing(case["G"])), np.ravel(case["sent"]))
    assert low_rank.upload_bytes(20, 4) == 4 * 2 * (5 + 4)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [("qsgd", {"bits": 3, "bucket_size": 8}), ("low_rank", {"rank": 2}), ("sign", {}), ("top_k", {"share": 0.15})],
)
def test_zeros_stay_zeros(kind, keys):
    assert not compressor(kind, {"W": (5, 4)}, **keys).compress(np.zeros(20), np.random.RandomState(0)).any()


def test_random_k_is_unbiased_with_its_known_variance():
    def every_outcome(error_feedback):
        random_3 = compressor("random_k", share=3 / 8, error_feedback=error_feedback)
        subsets = itertools.combinations(range(8), 3)
        return np.array([random_3.compress(V, drawing(1.0 - np.isin(range(8), chosen))) for chosen in subsets])

    scaled = every_outcome(error_feedback=False)
    unscaled = every_outcome(error_feedback=True)
    close(scaled.mean(0), V)
    close(((scaled - V) ** 2).sum(1).mean(), COMPRESSION["random_3"]["variance"])
    close(((unscaled - V) ** 2).sum(1).mean(), COMPRESSION["random_3"]["unscaled_squared_error"])


def test_qsgd_is_unbiased_with_its_known_variance():
    qsgd = compressor("qsgd", bits=3, bucket_size=8)
    uniforms = (np.arange(9999) + 0.5) / 9999
    outcomes = np.array([qsgd.compress(V, drawing([uniform])) for uniform in uniforms])
    assert outcomes.mean(0) == pytest.approx(V, abs=1e-3)
    assert ((outcomes - V) ** 2).sum(1).mean() == pytest.approx(COMPRESSION["qsgd"]["variance"], abs=1e-3)


@pytest.mark.parametrize("case", COMPRESSION["bytes"], ids=lambda case: case["d"])
def test_known_bytes(sending, case):  # noqa: F811
    sparse = {"share": case["share"]}
    assert compressor("top_k", **sparse).entries_sent(case["d"]) == case["k"]
    for kind, keys in {"top_k": sparse, "random_k": sparse, "qsgd": {"bits": case["bits"]}, "sign": {}}.items():
        settings = {"compression": {"kind": kind, **keys}, "run": {"dtype": "float32"}}
        updates = sending(np.zeros((1, case["d"])), settings).updates
        assert updates.bytes_up[0] == case[kind]
        assert updates.bytes_down[0] == case["dense"]


def test_the_error_is_kept_in_normalized_units(sending, monkeypatch):  # noqa: F811
    case = COMPRESSION["error_feedback"]
    top_1 = {"kind": "top_k", "share": 0.25, "error_feedback": True}
    for number, (delta, normalizer) in enumerate(zip(case["deltas"], case["A"], strict=True), 1):
        monkeypatch.setattr("mpifed.algorithms.weighting.normalizers", lambda *_, a=normalizer: np.array([float(a)]))
        result = sending([delta], {"rounds": number, "compression": top_1, "algorithm": {"tau_eff": 1}}, out="out")
        close(result.x, np.sum(case["sent"][:number], axis=0))
    close(checkpointed("out")["client_state/compression.error/client 0"], case["final_error"])


@pytest.mark.parametrize(("kind", "bytes_up", "steps"), [("none", 264, 2), ("sign", 13, 9)])
def test_a_smaller_upload_leaves_more_steps(run, kind, bytes_up, steps):
    slow_link = {"work": {"kind": "deadline", "seconds": 10}, "clock": {"uplink_mbps": 8e-6 * 264 / 8}}
    updates = run(BLOBS, slow_link, {"compression": {"kind": kind}}).updates
    assert set(updates.bytes_up) == {bytes_up}
    assert set(updates.steps) == {steps}


def test_buffers_go_whole(run):
    result = run(BLOBS, SIGN, {"model": {"kind": "python", "factory": own("batch_norm")}})
    size = sum(values.size for key, values in result.model.items() if key.endswith(("weight", "bias")))
    saved = 4 * size - (4 + math.ceil(size / 8))
    assert set(result.updates.bytes_down - result.updates.bytes_up) == {saved}


def test_error_feedback_without_a_compressor_changes_nothing(run):
    with_feedback = run(BLOBS, BUFFERED, {"compression": {"error_feedback": True}})
    assert_same_bits(with_feedback.folder, run(BLOBS, BUFFERED).folder)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (SIGN | {"algorithm": {"kind": "scaffold"}}, "second vector, and compression.kind = sign"),
        (SIGN | {"algorithm": {"variance_reduction": True}}, "variance_reduction sends a second vector"),
        (SIGN | {"algorithm": {"kind": "local"}}, "sends nothing"),
        (
            SIGN | {"algorithm": {"kind": "python", "factory": own("Remembering"), "args": {"carry": 0}}},
            "Remembering.server_state sends a second vector",
        ),
    ],
)
def test_refusals(run, settings, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, settings)
