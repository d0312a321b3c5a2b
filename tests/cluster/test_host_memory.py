"""A plan tells how much of the host's memory a run takes, and a run that does not fit says what takes it."""

import pytest
from cases import ALGORITHMS, BLOBS
from helpers import MPIFED, call, layered, own, words
from quadratic_clients import many_clients

import mpifed


def test_too_little_host_memory_is_named(run, caplog, monkeypatch):
    with pytest.raises(mpifed.BadInput, match=r"Training did not fit in the host's memory .*local\.batch_size"):
        run(BLOBS, {"algorithm": {"kind": "python", "factory": own("Greedy")}})
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    run(many_clients(2000), ALGORITHMS["scaffold"], {"rounds": 1})
    assert "most of it for the clients' state" in caplog.text and "lower partition.clients" in caplog.text


VECTOR_BYTES = 4 * (2001 * 400 + 401 * 3)


def in_flight(concurrency, rounds=400):
    return {
        "rounds": rounds,
        "data": {"kind": "python", "factory": own("blobs"), "args": {"shape": [2000], "sizes": [4] * 40}},
        "model": {"kind": "mlp", "hidden": [400]},
        "algorithm": {"kind": "fedasync"},
        "local": {"lr": 0.001},
        "cohort": {"kind": "buffered", "concurrency": concurrency, "buffer": 1},
        "clock": {"step_seconds": {"kind": "lognormal", "median": 1.0, "sigma": 0.5}},
        "run": {"device": "cpu", "engine": "single", "eval_every": 0},
    }


def test_a_plan_covers_what_a_rank_grows_by_with_jobs_in_flight():
    call([*MPIFED, "run", *words(in_flight(20)), "--out", "run"])
    peaks = mpifed.read_trace("run").timings.peak_rss_bytes
    # Another allocator may leave fewer holes, so only too low a plan is a fault.
    assert mpifed.plan(layered(in_flight(20)))["memory"]["rank_bytes"] > 0.6 * (peaks.max() - peaks.min())


def test_a_plan_for_a_gpu_counts_the_old_models_that_a_checkpoint_copies_to_the_host():
    few, many = (mpifed.plan(layered(in_flight(jobs), {"run": {"device": "cuda"}}))["memory"] for jobs in (2, 12))
    assert many["rank_bytes"] - few["rank_bytes"] == 10 * VECTOR_BYTES
