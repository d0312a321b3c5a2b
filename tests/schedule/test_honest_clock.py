"""Cases worked out by hand in which the clock could know too much, or charge too little."""

import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import BLOBS, FLOAT64
from helpers import assert_close, assert_same_bits
from torch.nn import functional

from mpifed import Algorithm, BadInput, Update
from mpifed.storage.checkpoint import read_checkpoint, write_checkpoint


def points(*step_seconds):
    return {
        "rounds": 1,
        "data": {"kind": "quadratic", "clients": len(step_seconds), "dimension": 2},
        "clock": {"step_seconds": list(step_seconds)},
        "work": {"kind": "steps", "steps": 1},
        "run": {"engine": "stacked"},
    }


def leaving_at(*ends):
    Path("online.csv").write_text("client,start,end\n" + "".join(f"{n},0,{end}\n" for n, end in enumerate(ends)))
    return {"clock": {"availability": "online.csv"}}


def test_a_round_waits_for_a_client_that_will_vanish(run):
    result = run(points(1, 100), leaving_at(999, 50))
    assert result.rounds.sim_time.tolist() == [0, 50]
    assert result.updates[["status", "compute_seconds", "idle_seconds"]].to_numpy().tolist() == [[0, 1, 49], [2, 50, 0]]


@pytest.mark.parametrize(
    ("ends", "length", "statuses"),
    [((999, 999, 50), 10, [0, 0, 1]), ((999, 5, 50), 50, [0, 2, 2]), ((999, 5, 999), 100, [0, 2, 0])],
)
def test_keep_ends_a_round_only_once_that_many_have_arrived(run, ends, length, statuses):
    result = run(points(1, 10, 100), leaving_at(*ends), {"cohort": {"kind": "uniform", "size": 3, "keep": 2}})
    assert result.rounds.sim_time[1] == length and result.updates.status.tolist() == statuses


def test_a_round_waits_for_random_dropouts(run):
    result = run(points(1, 100), {"rounds": 100, "clock": {"dropout": 0.5}, "run": {"eval_every": 0}})
    slow = result.updates.query("client == 1 and status == 2")
    assert np.diff(result.rounds.sim_time)[slow["round"] - 1].mean() == pytest.approx(50, abs=12)


class Dating(Algorithm):
    """The server's vector counts the rounds, and each client reports how far that is from the round of its download."""

    asynchronous = True
    server_state = ("rounds",)
    records = ("gap",)

    def train(self, block):
        gap = block.server["rounds"][0] - (block.round - 1)
        return Update(block.descend() - block.start, records={"gap": gap.expand(len(block.start))})

    def finish(self, update, server):
        server["rounds"] += 1
        return update


BUFFERED = (points(1, 2.3, 5.1), {"rounds": 9, "cohort": {"kind": "buffered", "concurrency": 3, "buffer": 1}})


def test_a_stale_client_has_the_servers_vectors_of_its_download(run):
    whole = run(*BUFFERED, algorithm=Dating())
    assert whole.updates.staleness.max() > 3 and set(whole.rounds.algorithm_gap[1:]) == {0}
    run(*BUFFERED, {"rounds": 4}, algorithm=Dating(), out="out")
    assert_same_bits(run(*BUFFERED, algorithm=Dating(), out="out").folder, whole.folder)


def test_a_checkpoint_without_the_downloaded_vectors_resumes(run):
    run(*BUFFERED, {"rounds": 4}, algorithm=Dating(), out="out")
    checkpoint = read_checkpoint(Path("out/checkpoint.h5").rename("whole.h5"))
    arrays = {path: values for path, values in checkpoint.arrays.items() if not path.startswith("older_server/")}
    assert len(arrays) < len(checkpoint.arrays)
    attributes = {name: value for name, value in checkpoint.attributes.items() if name != "format_version"}
    write_checkpoint(Path("out/checkpoint.h5"), attributes, arrays, ())
    assert run(*BUFFERED, algorithm=Dating(), out="out").rounds.algorithm_gap.iloc[-1] == 0


def test_a_private_run_whose_past_is_not_its_schedules_is_refused(run):
    private = {"privacy": {"clip_norm": 1, "noise_multiplier": 1}, "algorithm": {"kind": "fedavg"}}
    layers = (points(1, 100), leaving_at(999, 50), private)
    run(*layers, out="out")
    run(*layers, {"rounds": 2}, out="out")
    checkpoint = read_checkpoint(Path("out/checkpoint.h5").rename("whole.h5"))
    attributes = {name: value for name, value in checkpoint.attributes.items() if name != "format_version"}
    write_checkpoint(Path("out/checkpoint.h5"), attributes | {"sim_time": 2.0}, checkpoint.arrays, ())
    with pytest.raises(BadInput, match="ended at 2 s, and its schedule ends that round at 51 s"):
        run(*layers, {"rounds": 3}, out="out")


def plain_loss(y, batch):
    return batch.loss(batch.forward(y))


def loss_of_two_passes(y, batch):
    return plain_loss(y, batch) + plain_loss(1.1 * y, batch)


def loss_after_a_step(y, batch):
    (gradient,) = torch.autograd.grad(plain_loss(y, batch), y)
    return plain_loss(y - 0.1 * gradient, batch)


def loss_with_a_teacher(y, batch):
    return plain_loss(y, batch) + (batch.forward(y.detach()) - 1).square().mean()


def own_autograd(block):
    def direction(y, batch):
        with torch.enable_grad():
            named = block.named(rows := y.clone().requires_grad_())
            outputs = batch.inputs @ named["weight"].mT + named["bias"][:, None]
            return torch.autograd.grad(functional.cross_entropy(outputs.mT, batch.targets), rows)[0] * len(y)

    return direction


def twice(block):
    return lambda y, batch: block.gradient(y - 0.1 * block.gradient(y, batch), batch)


def one_by_one(block):
    return torch.cat([block.alone(row).descend(steps=5) for row in range(len(block.start))])


WAYS = {
    "more_steps": (lambda block: block.descend(steps=200), 200),
    "two_descents": (lambda block: block.descend(block.descend()), 6),
    "masked": (lambda block: block.descend(only=block.mask("bias"), steps=4), 4),
    "own_loss": (lambda block: block.descend(loss=plain_loss, steps=4), 4),
    "two_passes_in_a_loss": (lambda block: block.descend(loss=loss_of_two_passes), 6),
    "autograd_in_a_loss": (lambda block: block.descend(loss=loss_after_a_step), 6),
    "forward_only": (lambda block: block.descend(loss=loss_with_a_teacher, steps=4), 4),
    "direction": (lambda block: block.descend(direction=twice(block)), 6),
    "autograd_in_a_direction": (lambda block: block.descend(direction=own_autograd(block), steps=4), 4),
    "direction_without_data": (lambda block: block.descend(block.descend(steps=4), direction=lambda y, _: y), 4),
    "outside_a_descent": (lambda block: block.descend() - block.gradient(block.start, block.first_batch()), 4),
    "one_by_one": (one_by_one, 5),
}
"""Each with the gradients that it takes in a job of three steps."""


class Taking(Algorithm):
    def __init__(self, way, **declared):
        self.way = way
        vars(self).update(declared)

    def train(self, block):
        return Update(WAYS[self.way][0](block) - block.start)


THREE_STEPS = (BLOBS, {"rounds": 1, "model": {"kind": "linear"}, "work": {"kind": "steps", "steps": 3}})


@pytest.mark.parametrize("engine", ["compiled", "stacked", "single"])
@pytest.mark.parametrize("way", WAYS)
def test_more_gradients_than_the_clock_was_told_of_are_refused(run, way, engine):
    layers, taken = (*THREE_STEPS, {"run": {"engine": engine}}), WAYS[way][1]
    with pytest.raises(BadInput, match=f"took {taken} gradients.*Taking.extra_steps or Taking.gradients_per_step"):
        run(*layers, algorithm=Taking(way, extra_steps=taken - 4))
    assert set(run(*layers, algorithm=Taking(way, extra_steps=taken - 3)).updates.compute_seconds) == {taken}


def test_each_client_is_held_to_its_own_steps(run):
    unequal = {"work": {"steps": [4, 4, 3, 4, 4]}, "cohort": {"kind": "all"}, "run": {"engine": "stacked"}}
    with pytest.raises(BadInput, match="took 4 gradients for client 2"):
        run(*THREE_STEPS, unequal, algorithm=Taking("masked"))
    assert run(*THREE_STEPS, unequal, algorithm=Taking("direction", gradients_per_step=2.5)).rounds.sim_time[1] == 10


@pytest.mark.parametrize("declared", [{"extra_steps": -2}, {"gradients_per_step": 0}, {"vectors_sent": -1}])
def test_costs_that_would_turn_the_clock_back_are_refused(run, declared):
    with pytest.raises(BadInput, match=f"Taking.{next(iter(declared))} is"):
        run(*THREE_STEPS, algorithm=Taking("masked", **declared))


class OwnMasks(Algorithm):
    def __init__(self, through_gradient):
        self.through_gradient = through_gradient

    def train(self, block):
        mask = torch.arange(block.start.shape[1]) % 5 == torch.as_tensor(block.clients)[:, None]
        if self.through_gradient:
            y = block.descend(direction=lambda y, batch: block.gradient(y, batch, only=mask))
        else:
            y = block.descend(only=mask)
        assert ((y != block.start) == mask).all()
        return Update(y - block.start)


@pytest.mark.parametrize("through_gradient", [False, True])
def test_each_client_may_have_its_own_mask_and_steps(run, through_gradient):
    layers = (*THREE_STEPS, FLOAT64, {"work": {"steps": [4, 1, 3, 2, 5]}, "cohort": {"kind": "all"}})
    single, stacked, compiled = (
        run(*layers, {"run": {"engine": engine}}, algorithm=OwnMasks(through_gradient)).model
        for engine in ("single", "stacked", "compiled")
    )
    assert_close(stacked, single, 1e-12)
    assert_close(compiled, single, 1e-12)


def with_devices(text):
    Path("devices.csv").write_text(text)
    return points(1, 1) | {"clock": {"devices": "devices.csv"}}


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
    assert run(*THREE_STEPS, settings).rounds.sim_time[1] == 6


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
