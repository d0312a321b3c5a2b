"""What is shown while a run goes on."""

import os
import pty
import subprocess
from importlib.util import find_spec

import pytest
from cases import BLOBS, MODELS
from helpers import MPIFED, SMALL, call, environment, on_ranks, require, words

import mpifed
from mpifed.cli.main import main


def test_a_progress_line_has_only_its_own_rounds_scores(capsys, monkeypatch):
    for seconds, expected in ((0, [1, 2, 3, 4, 5]), (1000, [1, 3, 5])):
        monkeypatch.setattr("mpifed.cli.progress._SECONDS_BETWEEN_LINES", seconds)
        command = ["run", *words(SMALL), "rounds=9", "run.eval_every=3", "--stop-after", "5", "--overwrite"]
        assert main(command) == 75
        lines = {int(line[6]): line for line in capsys.readouterr().out.splitlines()}
        assert list(lines) == expected and [number for number in lines if "test_" in lines[number]] == [3]


def test_progress_lines_show_own_metrics(capsys):
    assert main(["run", *words(BLOBS, MODELS["own_loss"])]) == 0
    assert "metric_seen 20" in capsys.readouterr().out


@pytest.mark.mpi
def test_a_bar_on_a_terminal_even_under_mpirun():
    ours, theirs = pty.openpty()
    subprocess.run(
        on_ranks(2, *MPIFED, "run", *words(SMALL)),
        stdin=subprocess.DEVNULL,
        stdout=theirs,
        env=environment(TERM="xterm"),
        check=True,
    )
    shown = os.read(ours, 10**5).decode()
    assert "━" in shown and "3/3" in shown and "round 3/3" not in shown


def test_a_closed_pipe_does_not_end_a_run():
    call(["sh", "-c", '"$@" 2>&1 | true', "sh", *MPIFED, "run", *words(SMALL)])
    assert mpifed.read_trace("runs/default").status == "finished"


@pytest.mark.slow
def test_tensorboard_has_each_round_once(run):
    require(find_spec("tensorboard"), "needs the tensorboard extra")
    from tensorboard.backend.event_processing import event_accumulator as accumulator

    on = {"run": {"tensorboard": True}}
    run(BLOBS, on, {"rounds": 2, "seed": 1}, out="out")
    run(BLOBS, on, {"rounds": 2}, out="out", overwrite=True)
    result = run(BLOBS, on, out="out")
    events = accumulator.EventAccumulator("out").Reload().Scalars("test_loss")
    assert [event.step for event in events] == [0, 1, 2, 3, 4]
    assert [event.value for event in events] == pytest.approx(result.rounds.test_loss.tolist(), rel=1e-6)
