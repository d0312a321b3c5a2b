"""Experiments whose models are graphs, as layers over `BLOBS`."""

from drawn_graphs import Applying, add_in_place
from torch import cat, nn


def every_layer_of_a_graph(input_shape, outputs):
    """Each module of the compiled engine's layers that a chain does not need, but the embedding's."""
    twice = nn.Sequential(nn.Conv2d(6, 6, 3, padding=1), nn.GroupNorm(2, 6), nn.SiLU())
    parts = (nn.Conv2d(6, 6, 3, padding=1, groups=6), nn.Conv2d(6, 4, 1, groups=2).requires_grad_(False))
    return nn.Sequential(
        nn.Conv2d(input_shape[0], 6, 3, stride=2),
        nn.BatchNorm2d(6),
        nn.ReLU6(),
        Applying(lambda x, body, unused: add_in_place(body(x), body), twice, nn.Linear(2, 2)),
        Applying(lambda x, one, other: cat([one(x), other(x)], 1), *parts),
        nn.AdaptiveAvgPool2d(1),
        nn.Conv2d(10, 40, 3, padding=1),
        nn.Flatten(),
        nn.LayerNorm(40),
        nn.GELU(),
        nn.Dropout(0.2),
        nn.Linear(40, outputs),
    )


_IMAGES = {"data": {"args": {"shape": [2, 9, 11]}}}
_EVERY_LAYER = _IMAGES | {"model": {"kind": "python", "factory": f"{__file__}:every_layer_of_a_graph"}}
_DECAYING_MOMENTUM = {"momentum": 0.5, "weight_decay": 0.01}
_KEPT_ADAMW = {"kind": "adamw", "lr": 0.001, "keep_state": True}
GRAPHS = {
    "graph": _EVERY_LAYER | {"local": _DECAYING_MOMENTUM},
    "graph_clipped": _EVERY_LAYER | {"local": {"clip_norm": 0.5, "mu": 0.1}},
    "graph_kept_adamw": _EVERY_LAYER | {"local": _KEPT_ADAMW, "algorithm": {"normalize_by": "steps"}},
    "resnet": _IMAGES | {"model": {"kind": "resnet", "width": 0.25}, "local": {"lr": 0.002}},
}
