"""Random transforms as users would write them, and their cases for the laws."""

import random

import numpy as np
import torch
from users_code import blobs


def own_transform(name):
    return f"{__file__}:{name}"


def jitter(x):
    """It draws from all three global generators."""
    return x * np.random.uniform(0.5, 1.5) + random.random() + 0.3 * torch.randn_like(x)  # noqa: NPY002


def rolled(x, y):
    shift = int(torch.randint(3, ()))
    return x.roll(shift, 1), (y + shift) % 3


class Transformed(torch.utils.data.Dataset):
    def __init__(self, x, y, how):
        self.x = torch.tensor(x)
        self.y = torch.tensor(y)
        self.how = how

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        if self.how == "rolled":
            x, y = rolled(self.x[row, None], self.y[row])
            return x[0], 10 * int(y)
        return jitter(self.x[row]), 10 * int(self.y[row])


def datasets(how="jitter", **args):
    """The labels are 0, 10 and 20, so that a class's number is not its label."""
    made = blobs(**args)
    test = list(zip(made["x_test"], 10 * made["y_test"], strict=True))
    clients = {name: made[name] for name in ("client", "client_test")}
    return {"train": Transformed(made["x"], made["y"], how), "test": test, **clients}


_JITTER = {"data": {"transform": own_transform("jitter"), "normalize": "feature"}}
TRANSFORMS = {
    "transform_compiled": _JITTER,
    "transform_stacked": _JITTER | {"run": {"engine": "stacked"}, "local": {"momentum": 0.9}},
    "random_dataset": {"data": {"factory": own_transform("datasets"), "args": {"how": "rolled"}}},
}
"""On top of `BLOBS`."""
