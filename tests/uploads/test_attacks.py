"""What Byzantine clients send, and the settings that name them."""

import numpy as np
import pytest
from cases import BLOBS, FLOAT64, NINE, UPLOADS
from helpers import assert_close, own
from known_updates import FEDAVG, KNOWN, sending  # noqa: F401

from mpifed import BadInput

UPDATES = np.array(KNOWN["robust"]["u"])
REGRESSION = {"data": {"factory": own("line")}, "model": {"loss": "mse"}}


@pytest.mark.parametrize("engine", ["single", "stacked"])
def test_flipped_labels_reach_every_engine(run, engine):
    settings = (BLOBS, NINE, FLOAT64, UPLOADS["label_flip_fedavg"])
    assert_close(run(*settings, {"run": {"engine": engine}}).model, run(*settings).model)


@pytest.mark.parametrize(("kind", "name"), [("alie", "alie_1_5"), ("ipm", "ipm_2")])
@pytest.mark.parametrize("scale", [1, 1e-6])
def test_known_collusions(sending, kind, name, scale):  # noqa: F811
    mean = sending(scale * UPDATES, FEDAVG, {"byzantine": {"kind": kind, "clients": [6, 7]}}).x / scale
    forged = (8 * mean - UPDATES[:6].sum(0)) / 2
    np.testing.assert_allclose(forged, KNOWN["robust"]["attacks"][name], atol=1e-13 / scale + 1e-10)


def test_attackers_without_an_attack_are_honest(run, caplog):
    result = run(BLOBS, {"byzantine": {"count": 2}})
    assert not result.clients.byzantine.any()
    assert "Nobody attacks, because byzantine.kind is none." in caplog.text


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"byzantine": {"kind": "ipm"}}, "who attacks"),
        ({"byzantine": {"kind": "ipm", "count": 6}}, "only 5 clients"),
        ({"byzantine": {"kind": "ipm", "clients": [5]}}, "from 0 to 4"),
        ({"byzantine": {"kind": "label_flip", "count": 1}} | REGRESSION, "needs classes"),
    ],
)
def test_refusals(run, settings, reason):
    with pytest.raises(BadInput, match=reason):
        run(BLOBS, settings)
