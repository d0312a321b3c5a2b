"""What a caller in Python is told, and what a run leaves as the caller had it."""

import fcntl
import json
import logging
import sys
from pathlib import Path

import pytest
from helpers import SMALL, call, cli, words

import mpifed
from mpifed import BadInput


def test_cures_from_python_are_in_its_terms_and_work(run):
    run(SMALL, out="out")
    with pytest.raises(BadInput, match="another out=, or start again with overwrite=True"):
        run(SMALL, {"seed": 1}, out="out")
    assert run(SMALL, {"seed": 1}, out="out", overwrite=True).config["seed"] == 1


def test_a_caller_can_silence_the_notes(run, caplog):
    logging.getLogger("mpifed").setLevel(logging.WARNING)
    run(SMALL)
    assert not caplog.text


PRECISION = """
import json, torch, mpifed
backends = torch.backends
seen = []
def now():
    operations = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul
    return [operation.fp32_precision for operation in operations] + [torch.is_autocast_enabled("cpu")]
torch.set_float32_matmul_precision("medium")
backends.cudnn.conv.fp32_precision = "ieee"
with torch.autocast("cpu"):
    before = now()
    trace = mpifed.run({"rounds": 1}, out="out", on_round=lambda row: seen.append(now()))
    print(json.dumps([before, *seen, now(), torch.get_float32_matmul_precision()]))
"""


def test_a_run_sets_records_and_restores_its_precision():
    before, during, after, older_switch = json.loads(call([sys.executable, "-c", PRECISION]).stdout)
    assert during == ["ieee"] * 4 + [False] and before == after != during and older_switch == "medium"
    assert set(mpifed.read_trace("out").launches[0]["float32_precision"].values()) == {"ieee"}


def test_a_lock_on_a_runs_files_is_no_damage(run):
    run(SMALL, out="out")
    with Path("out/trace.h5").open() as trace, Path("out/checkpoint.h5").open() as checkpoint:
        for file in (trace, checkpoint):
            fcntl.flock(file, fcntl.LOCK_EX)
        errors = cli("run", *words(SMALL, {"rounds": 4}), "--out", "out", HDF5_USE_FILE_LOCKING="TRUE").stderr
    assert "Resuming after round 3" in errors
