"""A run that does not fit the host's memory says what takes it."""

import pytest
from cases import ALGORITHMS, BLOBS
from helpers import own
from quadratic_clients import many_clients

import mpifed


def test_too_little_host_memory_is_named(run, caplog, monkeypatch):
    with pytest.raises(mpifed.BadInput, match=r"Training did not fit in the host's memory .*local\.batch_size"):
        run(BLOBS, {"algorithm": {"kind": "python", "factory": own("Greedy")}})
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    run(many_clients(2000), ALGORITHMS["scaffold"], {"rounds": 1})
    assert "most of it for the clients' state" in caplog.text and "lower partition.clients" in caplog.text
