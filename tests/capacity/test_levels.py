"""Which level each job gets, what the clock charges it, and what `plan` says of that."""

import math

import numpy as np
import pytest
from capacity_cases import MLP, PERSONAL_HEAD, of_norm, slices
from cases import BLOBS, NINE
from helpers import layered

import mpifed
from mpifed.cli.plan_text import plan_as_text

SPEEDS = [4.0, 1.0, 9.0, 2.0, 8.0, 3.0, 7.0, 5.0, 6.0]
EVERYONE = {"rounds": 2, "cohort": {"size": 9}, "clock": {"step_seconds": SPEEDS}, "run": {"eval_every": 0}}
THREE_STEPS = {"work": {"kind": "steps", "steps": 3}}
HIDDEN = {1: (7, 6), 0.5: (4, 3), 0.25: (2, 2)}
PRODUCTS = {width: 5 * first + first * second + second * 3 for width, (first, second) in HIDDEN.items()}
VALUES = {width: PRODUCTS[width] + sum(HIDDEN[width]) + 3 for width in HIDDEN}


def updates_of(run, *layers):
    return run(BLOBS, NINE, MLP, EVERYONE, *layers).updates


def test_by_speed_the_slowest_are_the_narrowest_and_each_pays_for_its_own_slice(run):
    updates = updates_of(run, slices("heterofl", assign="speed"), THREE_STEPS, {"clock": {"uplink_mbps": 0.008}})
    assert updates.capacity.tolist() == 2 * [0.5, 1, 0.25, 1, 0.25, 1, 0.25, 0.5, 0.5]
    assert updates.bytes_down.tolist() == updates.bytes_up.tolist() == (4 * updates.capacity.map(VALUES)).tolist()
    np.testing.assert_allclose(updates.link_seconds, updates.bytes_up / 1000)
    shares = updates.capacity.map(PRODUCTS) / PRODUCTS[1]
    np.testing.assert_allclose(updates.compute_seconds, 3 * np.array(SPEEDS)[updates.client] * shares)


def test_a_narrow_client_fits_more_steps_into_a_deadline_and_fednova_normalizes_them(run):
    widths = [0.25, 1, 1, 0.5, 0.25, 1, 1, 1, 0.5]
    deadline = {"work": {"kind": "deadline", "seconds": 10.0}}
    updates = updates_of(run, {"capacity": {"kind": "fedrolex", "assign": widths}}, deadline).query("round == 1")
    steps = [math.floor(10 / (speed * PRODUCTS[r] / PRODUCTS[1])) for speed, r in zip(SPEEDS, widths, strict=True)]
    assert updates.steps.tolist() == steps
    influence = updates.coefficient * updates.steps
    np.testing.assert_allclose(influence / influence.sum(), updates.weight)


def test_a_deadline_that_only_slices_meet_is_not_refused(run):
    updates = updates_of(run, slices("heterofl", levels=[0.25]), {"work": {"kind": "deadline", "seconds": 0.5}})
    assert set(updates.query("status == 0").client) == {1, 3}


def test_fit_gives_the_widest_that_ends_in_time_and_foresees_no_luck(run):
    layers = (slices("heterofl", assign="fit", seconds=6.5), THREE_STEPS, {"clock": {"uplink_mbps": 0.008}})
    seconds = {r: 3 * np.array(SPEEDS) * PRODUCTS[r] / PRODUCTS[1] + 4 * VALUES[r] / 1000 for r in HIDDEN}
    widest = [max([r for r in HIDDEN if seconds[r][client] <= 6.5], default=0.25) for client in range(9)]
    assert set(widest) == set(HIDDEN) and seconds[0.25].max() < 6.5 * 1.1
    assert updates_of(run, *layers).capacity.tolist() == 2 * widest
    assert updates_of(run, *layers, {"clock": {"jitter": 1.0, "dropout": 0.5}}).capacity.tolist() == 2 * widest
    assert set(updates_of(run, *layers, {"capacity": {"seconds": 0.01}}).capacity) == {0.25}


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (of_norm("batch"), lambda a, b: 4 * (19 * a + 9 * a * b + b + a * b + 12 * a + 3 + 4 * (2 * a + b)) + 3 * 8),
        (of_norm("static"), lambda a, b: 4 * (19 * a + 9 * a * b + b + a * b + 12 * a + 3 + 2 * (2 * a + b))),
    ],
    ids=["running statistics", "static ones"],
)
def test_statistics_are_charged_unless_they_are_static(run, layer, expected):
    updates = updates_of(run, layer, slices("heterofl", assign="speed"), {"rounds": 1})
    assert updates.bytes_up.tolist() == [expected(8 * width, 16 * width) for width in updates.capacity]


def test_a_compressor_is_charged_for_the_shared_part_of_the_slice(run):
    updates = updates_of(run, PERSONAL_HEAD, slices("dropout", assign="speed"), {"compression": {"kind": "sign"}})
    shared = updates.capacity.map(lambda width: VALUES[width] - 3 * HIDDEN[width][1] - 3)
    assert updates.bytes_down.tolist() == (4 * shared).tolist()
    assert updates.bytes_up.tolist() == (4 + np.ceil(shared / 8)).tolist()


def planned(*layers):
    return mpifed.plan(layered(BLOBS, NINE, MLP, EVERYONE, THREE_STEPS, *layers))


def test_random_levels_are_drawn_evenly_for_each_job():
    plan = planned(slices("heterofl"), {"rounds": 100, "cohort": {"kind": "buffered", "concurrency": 9, "buffer": 9}})
    assert [level["update_share"] for level in plan["levels"]] == pytest.approx([1 / 3] * 3, abs=0.05)


def test_plan_tells_what_is_never_or_rarely_trained():
    plan = planned({"capacity": {"kind": "heterofl", "assign": [0.5] + 8 * [0.25]}})
    assert [(level["width"], level["update_share"]) for level in plan["levels"]] == [(0.5, 1 / 9), (0.25, 8 / 9)]
    assert (plan["never_trained"], plan["rarely_trained"]) == pytest.approx((1 - VALUES[0.5] / VALUES[1], 0))
    assert "level 0.25" in plan_as_text(plan)

    fewer = {"data": {"args": {"sizes": [4] * 11}}, "clock": {"step_seconds": 1.0}, "cohort": {"size": 11}}
    plan = planned(fewer, {"capacity": {"kind": "heterofl", "assign": [1] + 10 * [0.5]}})
    assert (plan["never_trained"], plan["rarely_trained"]) == pytest.approx((0, 1 - VALUES[0.5] / VALUES[1]))


def test_fedrolex_only_ever_trains_a_band_of_a_square_weight():
    """Of a C by C weight, it is the share (2 k - 1) / C."""
    square = {"model": {"kind": "mlp", "hidden": [12, 12]}, "rounds": 12}
    plan = planned(square, slices("fedrolex", levels=[0.25]))
    assert plan["never_trained"] == pytest.approx(144 * (1 - 5 / 12) / (6 * 12 + 13 * 12 + 13 * 3))


def test_the_report_shows_each_level(run, tmp_path):
    result = run(BLOBS, MLP, slices("heterofl"))
    mpifed.report(result.folder, out=tmp_path / "report.html")
    assert "Scores by level" in (tmp_path / "report.html").read_text()
