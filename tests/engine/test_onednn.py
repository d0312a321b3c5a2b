"""oneDNN's products are torch's to rounding, and are used only where the rule says."""

import pytest
import torch
from cases import BLOBS
from helpers import assert_close, assert_same_bits

from mpifed.engine import onednn

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")

WIDE = {
    "rounds": 2,
    "data": {"args": {"shape": [400], "sizes": [40, 45, 9]}},
    "model": {"hidden": [400, 400]},
    "local": {"batch_size": 32, "lr": 0.01},
    "work": {"epochs": 1},
    "run": {"engine": "single"},
}


@pytest.fixture
def taken(monkeypatch):
    """The shapes of the products that oneDNN gets, on any CPU."""
    shapes = []
    product = onednn._product

    def noting(left, right, bias):
        shapes.append((*left.shape, right.shape[1]))
        return product(left, right, bias)

    monkeypatch.setattr(onednn, "_product", noting)
    monkeypatch.setattr(onednn, "is_faster_here", lambda: True)
    return shapes


def forms(rows, columns):
    """A matrix that is dense, transposed, sliced and broadcast."""
    yield torch.randn(rows, columns)
    yield torch.randn(columns, rows).t()
    yield torch.randn(rows, 2 * columns + 1)[:, 1::2]
    yield torch.randn(columns).expand(rows, columns)


def test_every_form_of_product_agrees_with_float64(taken):
    biases = [torch.randn(2 * 163)[::2], torch.randn(171, 163), torch.randn(1)]
    for left, right in [(left, right) for left in forms(171, 157) for right in forms(157, 163)]:
        exact = left.double() @ right.double()
        with onednn.LargeProducts():
            pairs = [(left @ right, exact), (torch.addmm(biases[0], left, right, beta=2), exact + 2 * biases[0])]
            pairs += [(torch.addmm(bias, left, right), exact + bias) for bias in biases]
        for found, expected in pairs:
            assert found.is_contiguous() and (found - expected).abs().max() < 2e-4
    assert len(taken) == 2 * 16


def test_other_products_and_their_errors_stay_torchs(taken):
    large = torch.randn(200, 200)
    with onednn.LargeProducts():
        torch.mm(large.double(), large.double())
        torch.mm(large[:20], large)
        torch.mm(torch.randn(1100, 4), torch.randn(4, 1100))
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            torch.mm(large, large[1:])
    torch.mm(large, large)
    assert not taken


def test_a_job_with_no_large_product_in_its_first_step_asks_no_more(run, taken, monkeypatch):
    asked = []
    is_large = onednn._is_large
    monkeypatch.setattr(onednn, "_is_large", lambda left, right: asked.append(left.shape) or is_large(left, right))

    def counts(batch_size, steps):
        asked.clear()
        taken.clear()
        run(BLOBS, WIDE, {"local": {"batch_size": batch_size}, "work": {"kind": "steps", "steps": steps}})
        return len(asked), len(taken)

    assert counts(batch_size=4, steps=1) == counts(batch_size=4, steps=5)
    assert counts(batch_size=32, steps=1)[1] < counts(batch_size=32, steps=5)[1]


def test_a_run_keeps_its_numbers_and_resumes_with_the_same_bits(run, taken, monkeypatch):
    whole = run(BLOBS, WIDE)
    assert {(32, 400, 400), (400, 32, 400)} <= set(taken)
    run(BLOBS, WIDE, {"rounds": 1}, out="out")
    assert_same_bits(run(BLOBS, WIDE, out="out").folder, whole.folder)
    monkeypatch.setattr(onednn, "is_faster_here", lambda: False)
    assert_close(run(BLOBS, WIDE).model, whole.model, 1e-6)
