"""The report's timeline has every job that was under way, whenever it ended."""

import runpy
from pathlib import Path

import matplotlib
import pytest
from clocks import clients_at
from helpers import ROOT
from matplotlib.colors import to_hex

from mpifed.reporting.figures.timeline import draw_timeline
from mpifed.reporting.runs import summarize_run

BUFFERED = {"cohort": {"kind": "buffered", "concurrency": 3, "buffer": 1}, "run": {"eval_every": 0}}
ENDED = "#0072b2"
IN_FLIGHT = "#56b4e9"


def bars_of_slow_clients(folder):
    (panel,) = draw_timeline({"run": summarize_run(folder / "trace.h5")}).figure.axes
    bars = [(round(bar.get_center()[1]), bar.get_x(), bar.get_width(), to_hex(bar.get_fc())) for bar in panel.patches]
    return sorted(bar for bar in bars if bar[0] and bar[2])


@pytest.mark.parametrize("rounds", [9, 40], ids=["not ended when the run stops", "ended in later rounds"])
def test_jobs_in_flight_are_drawn(run, rounds):
    """Round 9 ends at 8 s. Client 2's first job lasts until 20 s."""
    folder = run(clients_at(1, 4.5, 20), BUFFERED, {"rounds": rounds}).folder
    assert bars_of_slow_clients(folder) == [(1, 0, 4.5, ENDED), (1, 4.5, 3.5, IN_FLIGHT), (2, 0, 8, IN_FLIGHT)]


def test_a_trace_without_its_checkpoint_has_the_jobs_that_ended(run):
    folder = run(clients_at(1, 4.5, 20), BUFFERED, {"rounds": 9}).folder
    (folder / "checkpoint.h5").unlink()
    assert bars_of_slow_clients(folder) == [(1, 0, 4.5, ENDED)]


@pytest.mark.slow
def test_the_manuals_picture_of_the_schedules_can_be_drawn(monkeypatch):
    monkeypatch.setattr("sys.argv", ["schedules.py", "schedules.png"])
    with matplotlib.rc_context():
        script = runpy.run_path(ROOT / "analysis/schedules.py")
    script["plt"].close("all")
    assert Path("schedules.png").exists() and all(panel.patches for panel in script["panels"].flat)
