"""The cost of scoring personal models grows with the clients that have trained, and not with all of them."""

import numpy as np
import pytest
from cases import ALGORITHMS, BLOBS, FLOAT64, PERSONAL

from mpifed.engine.loader import BatchLoader


@pytest.mark.parametrize("case", [ALGORITHMS["ditto"], PERSONAL["fedper"]], ids=["ditto", "fedper"])
def test_personal_evaluation_visits_only_the_clients_whose_models_are_new(run, monkeypatch, case):
    chunks = []
    evaluation_batch = BatchLoader.evaluation_batch
    monkeypatch.setattr(
        BatchLoader, "evaluation_batch", lambda *given: chunks.append(len(given[3])) or evaluation_batch(*given)
    )
    result = run(BLOBS, FLOAT64, case, {"data": {"args": {"sizes": [2] * 500}}})
    own_models = 3 * 4 if case is ALGORITHMS["ditto"] else 3 + 6 + 9 + 12
    assert sum(chunks) <= own_models + 5 * 2 * 2
    assert result.rounds.personal_loss.iloc[-1] == pytest.approx(result.clients.personal_loss.mean(), rel=1e-12)
    if case is ALGORITHMS["ditto"]:
        untrained = result.clients.drop(result.updates.client)
        np.testing.assert_allclose(untrained.personal_loss, untrained.test_loss, 1e-12)
