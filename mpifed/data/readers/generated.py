"""Data that needs no file: Synthetic(alpha, beta), and quadratics."""

from collections.abc import Iterator

import numpy as np

from mpifed.data.samples import Samples, Source
from mpifed.data.splits import TEST, TRAIN
from mpifed.errors import BadInput
from mpifed.experiment.data import Quadratic, Synthetic
from mpifed.randomness import Purpose, derive, generator

_FEATURES, _CLASSES = 60, 10
_MAX_VALUES = 10**10


def synthetic_source(settings: Synthetic) -> Source:
    return Source(lambda: synthetic(settings), classes=list(range(_CLASSES)))


def synthetic(settings: Synthetic) -> Iterator[Samples]:
    """The generator and the order of its draws are those of the published instance."""
    random, clients = np.random.RandomState(settings.seed), settings.clients
    sizes = np.maximum(np.trunc(settings.size_scale * (np.trunc(random.lognormal(4, 2, clients)) + 50)), 1)
    _check_size(sizes.sum() * _FEATURES, "data.clients or data.size_scale")
    model_means = random.normal(0, settings.alpha, clients)
    input_means = random.normal(0, settings.beta, clients)
    centres = random.normal(input_means[:, None], 1, (clients, _FEATURES))
    spread = np.sqrt(np.arange(1, _FEATURES + 1) ** -1.2)
    for client, size in enumerate(sizes.astype(int)):
        weights = random.normal(model_means[client], 1, (_FEATURES, _CLASSES))
        bias = random.normal(model_means[client], 1, _CLASSES)
        x = centres[client] + random.standard_normal((size, _FEATURES)) * spread
        part = np.where(np.arange(size) < max(size * 9 // 10, 1), TRAIN, TEST)
        yield Samples("Synthetic", x, (x @ weights + bias).argmax(1), np.full(size, client), part)


def quadratic(settings: Quadratic, seed: int) -> Iterator[Samples]:
    """A client's one sample is its optimum."""
    if settings.clients and settings.dimension:
        _check_size(settings.clients * settings.dimension, "data.clients or data.dimension")
        optima = generator(derive(seed, Purpose.OPTIMA)).normal(0, 0.1, (settings.clients, settings.dimension))
    else:
        optima = np.array(settings.optima)
    yield Samples("data.optima", optima, np.zeros_like(optima), np.arange(len(optima)))


def _check_size(values: float, keys: str) -> None:
    if values > _MAX_VALUES:
        raise BadInput(f"The data would hold {values:.3g} values, and the limit is {_MAX_VALUES:.0e}. Lower {keys}.")
