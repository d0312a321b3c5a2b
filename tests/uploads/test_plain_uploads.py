"""Every attack, compressor, rule and form of privacy gives the numbers of a plain loop."""

import pytest
import torch
from cases import BLOBS, FLOAT64, NINE, UPLOADS
from helpers import assert_close
from known_updates import close
from reference_uploads import UploadsReference
from torch import nn
from users_code import blobs


@pytest.mark.parametrize("name", UPLOADS)
def test_matches_a_plain_loop(run, name):
    torch.manual_seed(1)
    module = nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 3))
    torch.save(module.state_dict(), "start.pt")
    result = run(BLOBS, NINE, FLOAT64, {"model": {"init": "start.pt"}}, UPLOADS[name])
    reference = UploadsReference(result.config, blobs(**NINE["data"]["args"]), module).replay(result)
    assert_close(result.model, reference.state_dict())
    if reference.clip_norms:
        close(result.rounds.clip_norm[1:], reference.clip_norms)
    if count := result.config["byzantine"]["count"]:
        assert result.clients.byzantine.sum() == count
