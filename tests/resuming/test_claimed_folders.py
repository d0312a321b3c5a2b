"""Only one job at a time writes to a run's folder."""

import json
import os
import platform
import threading
from pathlib import Path

import psutil
import pytest
from helpers import SMALL, saved_round, started
from refusals import assert_refused


def claim(**owner):
    Path("out").mkdir(exist_ok=True)
    Path("out/.mpifed-claim").write_text(json.dumps({"token": "theirs", "host": "elsewhere", "pid": 1} | owner))


def test_a_second_job_is_refused(run):
    def intrude(row):
        if row["round"] == 1:  # later, the first job itself may be writing
            assert_refused(run, f"in use by process {os.getpid()}", SMALL)

    assert run(SMALL, out="out", on_round=intrude).status == "finished"


def test_a_claim_from_another_host_counts_only_while_it_beats(run):
    claim()
    dead = threading.Event()

    def beat():
        while not dead.wait(0.2):
            os.utime("out/.mpifed-claim")

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    assert_refused(run, "in use by process 1 on elsewhere", SMALL)
    dead.set()
    heart.join()
    os.utime("out/.mpifed-claim", (0, 0))
    assert run(SMALL, out="out").status == "finished"


def test_a_silent_process_on_this_host_keeps_its_claim_until_it_is_gone(run):
    """A suspended job stays. A killed one is listed for a while, and the next job may start in that time."""
    with started(["sleep", "600"]) as owner:
        claim(host=platform.node(), pid=owner.pid, born=psutil.Process(owner.pid).create_time())
        os.utime("out/.mpifed-claim", (0, 0))
        assert_refused(run, f"in use by process {owner.pid}", SMALL)
        os.utime("out/.mpifed-claim")
        threading.Timer(1.5, owner.kill).start()
        assert run(SMALL, out="out").status == "finished"


def test_a_job_that_was_taken_for_dead_writes_nothing_more(run):
    with pytest.raises(Exception, match="taken over"):
        run(SMALL, out="out", on_round=lambda row: claim())
    assert saved_round("out") == 0 and Path("out/.mpifed-claim").exists()
