"""What `plan`, the report and a policy are told under the asynchronous schedules, against what training shows."""

import numpy as np
import pytest
from cases import BLOBS
from clocks import clients_at
from helpers import layered

import mpifed
from mpifed.cli.plan_text import plan_as_text

# With tiny steps towards these optima, each coordinate of the model measures how much one client has counted.
CORNERS = {
    "rounds": 25,
    "data": {"kind": "quadratic", "optima": np.eye(3).tolist()},
    "local": {"lr": 1e-7},
    "work": {"kind": "steps", "steps": {"low": 1, "high": 4}},
    "clock": {"step_seconds": [0.1, 0.37, 1.3], "dropout": 0.1},
    "run": {"dtype": "float64", "engine": "stacked", "eval_every": 0},
}


@pytest.mark.parametrize(
    ("cohort", "keys"),
    [
        ({"kind": "buffered", "concurrency": 3, "buffer": 3}, {}),
        ({"kind": "periodic", "concurrency": 3, "seconds": 0.3}, {"normalize_by": "steps"}),
    ],
)
def test_the_weight_gap_of_ca2fl_counts_the_cached_updates(run, cohort, keys):
    layers = (CORNERS, {"cohort": cohort, "algorithm": {"kind": "ca2fl", **keys}})
    result = run(*layers)
    moved = result.model["x"]
    gap = np.abs(moved / moved.sum() - 1 / 3).sum() / 2
    assert mpifed.plan(layered(*layers))["weight_gap"] == pytest.approx(gap, abs=1e-4)
    assert mpifed.report(result.folder).weight_gap.item() == pytest.approx(gap, abs=1e-4)


def test_a_plan_that_takes_all_losses_as_equal_is_an_estimate():
    assert mpifed.plan(layered(clients_at(1, 2), {"algorithm": {"kind": "qfedavg", "q": 1.0}}))["is_estimate"]


def test_a_plan_does_not_blame_participation_for_unequal_steps():
    equally_often = {
        "rounds": 20,
        "work": {"steps": [4, 1]},
        "cohort": {"kind": "buffered", "concurrency": 2, "buffer": 1},
    }
    plan = mpifed.plan(layered(clients_at(1, 4), equally_often))
    assert plan["weight_gap"] > 0.2
    assert 'tau_eff = "population"' in plan_as_text(plan)


def test_under_compass_a_personal_model_takes_the_steps_of_a_first_job(run):
    pfedme = {"rounds": 1, "algorithm": {"kind": "pfedme", "lam": 1.0, "inner_lr": 0.1, "inner_steps": 1}}
    shared = {key: values for key, values in (BLOBS | pfedme).items() if key not in ("work", "cohort")}
    compass = run(shared, {"cohort": {"kind": "compass", "min_steps": 2, "max_steps": 7}})
    synchronous = run(shared, {"work": {"kind": "steps", "steps": 7}})
    assert compass.rounds.personal_loss[0] == pytest.approx(synchronous.rounds.personal_loss[0], abs=1e-6)


def test_a_number_in_a_policys_memory_stays_a_number(run):
    class Ticking:
        def run_round(self, server):
            server.start(server.idle)
            before = server.memory.setdefault("tick", 0)
            server.memory["tick"] += 2.5
            while server.wait(until=server.memory["tick"]):
                pass
            assert server.memory["tick"] - before == 2.5
            server.close_round()

    result = run(clients_at(1, 2), {"rounds": 3, "cohort": {"kind": "python", "factory": Ticking}})
    assert result.rounds.sim_time.tolist() == [0, 2.5, 5, 7.5]
