"""`clock.devices`: what its columns give, and what it leaves unread."""

import logging
from pathlib import Path

import numpy as np
import pytest
from cases import BLOBS
from clocks import clients_at

from mpifed import BadInput


def with_devices(text):
    Path("devices.csv").write_text(text)
    return clients_at(1, 1) | {"clock": {"devices": "devices.csv"}}


def test_a_devices_file_gives_latency_and_watts(run):
    both = run(with_devices("step_seconds,Latency seconds,compute_watts,radio_watts\n2,0.5,3,7\n4,0,5,7\n")).updates
    assert both.link_seconds.tolist() == [1, 0] and both.joules.tolist() == [2 * 3 + 7, 4 * 5]
    assert run(with_devices("step_seconds,compute_watts\n2,3\n")).updates.joules.tolist() == [6, 6]


def test_a_devices_file_gives_dropout_and_jitter(run):
    settings = with_devices("step_seconds,dropout,jitter\n1,0.5,0\n1,0,0.3\n")
    updates = run(settings, {"rounds": 100, "run": {"eval_every": 0}}).updates
    shaky, uneven = (updates[updates.client == client] for client in (0, 1))
    assert (shaky.status == 2).mean() == pytest.approx(0.5, abs=0.15) and not uneven.status.any()
    assert set(shaky.compute_seconds[shaky.status == 0]) == {1}
    assert np.log(uneven.compute_seconds).std() == pytest.approx(0.3, abs=0.07)


def test_an_average_below_the_devices_is_no_device(run, caplog):
    settings = with_devices("phone,step_seconds\na,1\nb,2\nc,6\nAverage,3\n")
    result = run(settings, {"data": {"clients": 5}})
    assert result.clients.step_seconds.tolist() == [1, 2, 6, 1, 2] and "of the devices: line 5" in caplog.text


def test_local_training_waits_for_no_link_of_a_devices_file(run):
    Path("devices.csv").write_text("step_seconds,latency_seconds\n2,9\n")
    settings = {"clock": {"devices": "devices.csv"}, "algorithm": {"kind": "local"}}
    three_steps = {"rounds": 1, "work": {"kind": "steps", "steps": 3}}
    assert run(BLOBS, three_steps, settings).rounds.sim_time[1] == 6


def test_what_the_clock_leaves_unread_is_named(run, caplog):
    caplog.set_level(logging.INFO)
    Path("online.csv").write_text("client,start,end,battery\n0,0,9,1\n1,0,9,1\n")
    settings = with_devices("Phone,step_seconds,real_time\na,1,1\nb,2,1\nc,3,1\n")
    run(settings, {"clock": {"availability": "online.csv"}})
    for words in ("devices.csv: Phone, real_time.", "online.csv: battery.", "3 devices for 2 clients"):
        assert words in caplog.text


@pytest.mark.parametrize(
    ("text", "clock", "reason"),
    [
        ("step_seconds,dropout\n1,0.1\n1,20\n", {}, "line 3: dropout is 20"),
        ("step_seconds,radio_watts\n1,-1\n", {}, "line 2: radio_watts is -1"),
        ("step_seconds,drop_out\n1,0.1\n", {}, "Name it dropout"),
        ("step_seconds,compute_watts\n1,1\n", {"compute_watts": 2}, "Both clock.compute_watts and"),
    ],
)
def test_doubtful_devices_are_refused(run, text, clock, reason):
    with pytest.raises(BadInput, match=reason):
        run(with_devices(text), {"clock": clock})
