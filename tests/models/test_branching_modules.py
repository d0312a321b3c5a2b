"""No engine leaves out what a module does in only some batches or modes."""

import pytest
import stateful_models as models
import torch
from cases import BLOBS
from torch import nn

from mpifed import BadInput


def branching(condition):
    def factory(shape, outputs):
        torch.manual_seed(0)
        return models.Branching(condition)

    return factory


def test_a_train_method_may_return_nothing(run):
    class Quiet(nn.Linear):
        def train(self, mode=True):
            super().train(mode)

    assert run(BLOBS, model=lambda *_: Quiet(5, 3)).launches[0]["engine"] == "compiled"


BRANCHES = {
    "from four samples": lambda net, x: net.training and len(x) >= 4,
    "on a client's last batch": lambda net, x: net.training and x.shape[0] == 6,
    "on a full batch": lambda net, x: x.size(0) == 8,
    "on the test set's size": lambda net, x: not net.training and len(x) == 20,
    "without gradients": lambda net, x: not torch.is_grad_enabled(),
    "with gradients in evaluation": lambda net, x: torch.is_grad_enabled() and not net.training,
}
EIGHT = {"rounds": 1, "local": {"batch_size": 8}, "cohort": {"kind": "all"}}


@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch_on_the_batch_or_on_gradients_is_not_compiled_away(run, name):
    factory = branching(BRANCHES[name])
    assert run(BLOBS, EIGHT, model=factory).launches[0]["engine"] == "single"
    for engine in ("compiled", "stacked"):
        with pytest.raises(BadInput, match=r"its layers depend on .* Set run\.engine = auto"):
            run(BLOBS, EIGHT, {"run": {"engine": engine}}, model=factory)


def test_only_batches_that_occur_count(run):
    factory = branching(lambda net, x: net.training and len(x) == 12)
    assert run(BLOBS, EIGHT, model=factory).launches[0]["engine"] == "compiled"
    scaled = {"work": {"kind": "scaled_batch", "seconds": 3}, "clock": {"step_seconds": [1, 1, 1, 0.66, 1]}}
    assert run(BLOBS, EIGHT, scaled, model=factory).launches[0]["engine"] == "single"
