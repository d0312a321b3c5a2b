"""A call from Python that a signal or an error in `on_round` cuts short."""

import signal
from pathlib import Path

import pytest
from helpers import SMALL, saved_round


def test_an_error_in_on_round_loses_no_round(run):
    with pytest.raises(ZeroDivisionError):
        run(SMALL, out="out", on_round=lambda row: 1 / (2 - row["round"]))
    assert saved_round("out") == 2


def test_ctrl_c_ends_a_long_load(run):
    def interrupted():
        signal.raise_signal(signal.SIGINT)
        Path("went on").touch()

    with pytest.raises(KeyboardInterrupt):
        run({}, data=interrupted)
    assert not list(Path().iterdir())


def test_a_stop_before_the_start_never_returns_another_run(run):
    run(SMALL, out="out")
    with pytest.raises(SystemExit, match="75"):
        run({}, out="out", data=lambda: signal.raise_signal(signal.SIGTERM))
