"""`data.transform`, and Datasets with random transforms."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from capacity_cases import MLP, slices
from cases import BLOBS, FLOAT64
from helpers import assert_close, assert_same_bits, layered, own
from torch.nn.functional import cross_entropy
from transform_cases import TRANSFORMS, datasets, jitter, own_transform, rolled
from users_code import blobs

from mpifed import BadInput
from mpifed.parallel.world import World
from mpifed.randomness import Purpose, derive, seeded_globally, shuffles
from mpifed.rounds.assembly import set_up

ONE_ROUND = {
    "rounds": 1,
    "data": BLOBS["data"],
    "model": {"kind": "linear"},
    "algorithm": {"kind": "fedavg"},
    "local": {"lr": 0.1, "batch_size": 5},
    "work": {"epochs": 2},
    "run": {"device": "cpu", "dtype": "float64"},
}
DATA = blobs()


def by_function(rows):
    x = jitter(torch.tensor(DATA["x"][rows]))
    return (x - torch.tensor(DATA["x"].mean(0))) / torch.tensor(DATA["x"].std(0)), torch.tensor(DATA["y"][rows])


def by_function_of_both(rows):
    return rolled(torch.tensor(DATA["x"][rows]), torch.tensor(DATA["y"][rows]))


def by_dataset(how):
    def batch(rows):
        x, y = zip(*(datasets(how)["train"][row] for row in rows), strict=True)
        return torch.stack(x), torch.tensor(y) // 10

    return batch


WAYS = {
    "function": ({"transform": own_transform("jitter"), "normalize": "feature"}, by_function),
    "function of both": ({"transform": own_transform("rolled")}, by_function_of_both),
    "dataset": ({"factory": own_transform("datasets")}, by_dataset("jitter")),
    "dataset with labels": ({"factory": own_transform("datasets"), "args": {"how": "rolled"}}, by_dataset("rolled")),
}


def plain_round(start, jobs, batch_of):
    mean = torch.zeros_like(start)
    for client, key in zip(jobs["client"].tolist(), jobs["key"].tolist(), strict=True):
        rows = np.flatnonzero(DATA["client"] == client)
        weights = start.clone().requires_grad_()
        numbers = itertools.count()
        for epoch in range(2):
            order = rows[shuffles(np.array([derive(key, Purpose.SHUFFLE, epoch)], np.uint64), np.array([len(rows)]))]
            for first in range(0, len(rows), 5):
                with seeded_globally(derive(key, Purpose.BATCH, next(numbers), Purpose.TRANSFORM)):
                    x, y = batch_of(order[first : first + 5])
                loss = cross_entropy(x @ weights[:15].view(3, 5).T + weights[15:], y)
                weights = weights - 0.1 * torch.autograd.grad(loss, weights)[0]
        mean += weights.detach() * len(rows) / len(DATA["y"])
    return mean


@pytest.mark.parametrize("engine", ["compiled", "stacked", "single"])
@pytest.mark.parametrize("way", WAYS)
def test_each_batch_is_drawn_anew_as_in_a_plain_loop(run, way, engine):
    data, batch_of = WAYS[way]
    layers = (ONE_ROUND, {"data": data, "run": {"engine": engine}})
    start = set_up(layered(*layers), World()).initial.parameters
    jobs = {"client": np.arange(5), "key": derive(0, Purpose.JOB, 1, 0, np.arange(5))}
    weight, bias = sorted(run(*layers).model.values(), key=lambda values: -values.ndim)
    assert_close({"all": np.r_[weight.ravel(), bias]}, {"all": plain_round(start, jobs, batch_of).numpy()})


@pytest.mark.parametrize("name", TRANSFORMS)
def test_blocks_and_resuming_change_no_bit(run, name):
    whole = run(BLOBS, TRANSFORMS[name], FLOAT64)
    one_by_one = (BLOBS, TRANSFORMS[name], FLOAT64, {"run": {"memory_gib": 1e-6}})
    run(*one_by_one, {"rounds": 2}, out="resumed")
    assert_same_bits(whole.folder, run(*one_by_one, out="resumed").folder)


def test_held_out_samples_are_not_transformed_and_an_edit_is_noticed(run):
    Path("mine.py").write_text("def spoil(x):\n    return 0 * x\n")
    held_out = (ONE_ROUND, {"partition": {"validation_fraction": 0.3}})
    spoiled = (*held_out, {"data": {"transform": "mine.py:spoil"}})
    scores = ["test_loss", "validation_loss"]
    assert run(*spoiled, out="mine").rounds[scores][:1].equals(run(*held_out).rounds[scores][:1])
    Path("mine.py").write_text("def spoil(x):\n    return 2 * x\n")
    with pytest.raises(BadInput, match=r"mine\.py"):
        run(*spoiled, {"rounds": 2}, out="mine")


def test_an_edit_that_one_draw_of_a_dataset_does_not_show_is_noticed(run):
    code = "from transform_cases import datasets\nRARE = {}\n"
    layers = (ONE_ROUND, {"data": {"factory": "mine.py:datasets"}})
    Path("mine.py").write_text(code.format(0.001))
    run(*layers, out="mine")
    Path("mine.py").write_text(code.format(0.01))
    with pytest.raises(BadInput, match=r"mine\.py"):
        run(*layers, {"rounds": 2}, out="mine")


def test_torchvisions_transforms_get_images_from_0_to_1(run):
    from data_files import write_idx_set
    from torchvision.transforms import v2

    write_idx_set("images", ["train", "t10k"], count=20, classes=10)
    seen = []
    transform = v2.Compose([v2.RandomHorizontalFlip(), v2.Lambda(lambda x: seen.append(x) or x)])
    data = {"kind": "mnist", "path": "images", "transform": transform}
    run({"rounds": 1, "data": data, "partition": {"clients": 2}, "run": {"device": "cpu"}})
    assert torch.cat(seen).min() >= 0 and 0.9 < torch.cat(seen).max() <= 1


class Counting:
    def __init__(self, after):
        self.after = after
        self.calls = 0

    def __call__(self, x):
        self.calls += 1
        return x + (self.calls > self.after) * self.calls


class Items(torch.utils.data.Dataset):
    def __init__(self, change):
        self.change = change

    def __len__(self):
        return len(DATA["y"])

    def __getitem__(self, row):
        return self.change(DATA["x"][row], row), DATA["y"][row]


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, noise):
        self.noise = noise

    def __iter__(self):
        for row in torch.randperm(len(DATA["y"])).tolist():
            yield DATA["x"][row] + self.noise * torch.rand(5).numpy(), DATA["y"][row]


def given(dataset):
    return {"data": {"factory": lambda: {"train": dataset}}, "partition": {"clients": 2}}


def seeded_by_row(x, row):
    torch.manual_seed(row)
    return x + torch.rand(5).numpy()


@pytest.mark.parametrize(
    ("dataset", "is_redrawn"),
    [
        (Items(lambda x, row: x), False),
        (Items(seeded_by_row), False),
        (Stream(noise=0), False),
        (Items(lambda x, row: -x if row == 7 and torch.rand(()) < 1e-9 else x), True),
    ],
)
def test_which_datasets_are_read_anew(run, caplog, dataset, is_redrawn):
    caplog.set_level("INFO", "mpifed")
    run(ONE_ROUND, given(dataset))
    assert ("read anew" in caplog.text) == is_redrawn


OWN_GENERATOR = np.random.default_rng(0)
RANDOM_LABELS = {"data": WAYS["dataset with labels"][0]}
REFUSALS = {
    "generator or a counter of its own": {"data": {"transform": lambda x: x + OWN_GENERATOR.random()}},
    "no other rank and no checkpoint": {"rounds": 9, "data": {"transform": Counting(after=150)}},
    "Return a tensor of the same shape": {"data": {"transform": lambda x: x[:, 1:]}},
    "returned the class 3": {"data": {"transform": lambda x, y: (x, 0 * y + 3)}},
    "fails on a batch": {"data": {"transform": lambda x: x.nothing}},
    "away from their targets": {
        "data": {"factory": own("masks"), "transform": torch.neg},
        "model": {"kind": "python", "factory": own("by_pixel"), "task": "segmentation"},
    },
    "other samples at each read": given(Items(lambda x, row: x + OWN_GENERATOR.random())),
    "no index": given(Stream(noise=1)),
    "holds out": RANDOM_LABELS | {"partition": {"test_fraction": 0.2}},
    "no attack can flip": RANDOM_LABELS | {"byzantine": {"kind": "label_flip", "count": 1}},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(run, message):
    with pytest.raises(BadInput, match=message):
        run(ONE_ROUND, REFUSALS[message])


MASKED = (ONE_ROUND, MLP, slices("heterofl", mask_labels=True))


class RarelyRelabelled(Items):
    """Only the last sample changes its label, and the trial before training does not reach it."""

    def __len__(self):
        return 80

    def __getitem__(self, row):
        label = int(torch.randint(3, ())) if row == 79 else row % 3
        return DATA["x"][row % len(DATA["x"])], label


@pytest.mark.parametrize(
    ("subject", "layer"),
    [
        ("data.transform", {"data": {"transform": own_transform("rolled")}}),
        ("data.transform", {"data": {"transform": lambda x, y: (x, y.clamp_(max=1))}}),
        ("The training Dataset", RANDOM_LABELS),
        ("The training Dataset", given(RarelyRelabelled(None)) | {"rounds": 5}),
    ],
)
def test_masked_labels_must_not_change(run, subject, layer):
    with pytest.raises(BadInput, match=rf"{subject} changes labels.*Remove capacity\.mask_labels"):
        run(*MASKED, layer)


def test_masked_labels_may_pass_through_a_transform_in_any_order(run):
    reversed_batches = {"data": {"transform": lambda x, y: (x.flip(0), y.flip(0))}}
    assert_close(run(*MASKED, reversed_batches).model, run(*MASKED, out="plain").model)
