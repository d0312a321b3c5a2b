"""A used job starts from the state that its client's previous used job has left, also within one round."""

import numpy as np
import pytest
import torch
from ahead_cases import WITH_PLAIN_FORM
from cases import BLOBS, FLOAT64, NINE
from helpers import assert_close
from reference_uploads import UploadsReference
from torch import nn
from users_code import blobs

from mpifed import BadInput
from mpifed.rounds.asynchrony.turns import refuse_overtaking
from mpifed.schedule.jobs import JOB, LATE, ClockState, RoundPlan

HEAD = 7 * 3 + 3


class PersonalHeads(UploadsReference):
    """The last layer stays on each client."""

    def train(self, client, key, x, steps, lr, mean_memory):
        start = torch.cat([x[:-HEAD], self.personal.get(client, x)[-HEAD:]])
        delta = super().train(client, key, start, steps, lr, mean_memory)
        self.personal[client] = start + delta
        return torch.cat([delta[:-HEAD], 0 * delta[-HEAD:]])


@pytest.mark.parametrize("name", WITH_PLAIN_FORM)
def test_matches_a_plain_loop(run, name):
    torch.manual_seed(1)
    module = nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 3))
    torch.save(module.state_dict(), "start.pt")
    result = run(BLOBS, NINE, FLOAT64, {"model": {"init": "start.pt"}}, WITH_PLAIN_FORM[name])
    used = result.updates.query("status == 0")
    assert used.duplicated(["round", "client"]).any() == name.startswith("twice") and len(used) < len(result.updates)

    loop = PersonalHeads if "personal" in name else UploadsReference
    expected = loop(result.config, blobs(**NINE["data"]["args"]), module).replay(result).state_dict()
    assert_close(result.model, {key: expected[key] for key in result.model})


def test_a_clients_update_cannot_overtake_its_earlier_one():
    jobs = np.zeros(3, JOB)
    jobs["client"] = [4, 2, 4]
    jobs["start_time"] = [5, 0, 1]
    plan = RoundPlan(jobs[:1], np.zeros(1), ClockState(7, 9.0, jobs[1:]))
    with pytest.raises(BadInput, match="round 7, the cohort uses an update of client 4 while it holds back"):
        refuse_overtaking(plan)
    jobs["status"][2] = LATE
    refuse_overtaking(plan)
