"""Synthetic(alpha, beta): clients whose inputs and whose true models differ by chosen amounts."""

from collections.abc import Iterator

import numpy as np

from mpifed.data.readers.base import Reader
from mpifed.data.readers.generated import GeneratedSettings, check_size
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Samples, Source
from mpifed.data.splits import TEST, TRAIN
from mpifed.experiment.fields import Clients, NonNegative, Positive, Seed, setting

_FEATURES = 60
_CLASSES = 10


class Synthetic(Reader):
    """Client k labels its samples y = argmax(W_k x + b_k), and keeps the last tenth of them for testing.

        W_k, b_k ~ N(u_k, 1)    with u_k ~ N(0, alpha^2)
        x ~ N(v_k, Sigma)       with v_k ~ N(B_k, 1), B_k ~ N(0, beta^2), and a diagonal Sigma_jj = j^-1.2

    Li et al. (2020), "Federated Optimization in Heterogeneous Networks". The generator and the order of its draws are
    those of the published instance, whose code takes alpha and beta for deviations.
    """

    class Settings(GeneratedSettings):
        clients: Clients = setting("Number of clients", 30)
        alpha: NonNegative = setting("Spread of the clients' models", 1.0)
        beta: NonNegative = setting("Spread of the clients' inputs", 1.0)
        size_scale: Positive = setting("Multiplies each client's sample count", 1.0)
        seed: Seed = setting("Chooses the instance", 0)

    settings: Settings

    def source(self, recipe: Recipe) -> Source:
        return Source(self._generate, classes=list(range(_CLASSES)), may_hold_windows=False)

    def _generate(self) -> Iterator[Samples]:
        settings = self.settings
        clients = settings.clients
        random = np.random.RandomState(settings.seed)
        published_sizes = np.trunc(random.lognormal(4, 2, clients)) + 50
        sizes = np.maximum(np.trunc(settings.size_scale * published_sizes), 1)
        check_size(sizes.sum() * _FEATURES, "data.clients or data.size_scale")

        model_means = random.normal(0, settings.alpha, clients)
        input_means = random.normal(0, settings.beta, clients)
        centres = random.normal(input_means[:, None], 1, (clients, _FEATURES))
        deviations = np.sqrt(np.arange(1, _FEATURES + 1) ** -1.2)
        for client, size in enumerate(sizes.astype(int)):
            weights = random.normal(model_means[client], 1, (_FEATURES, _CLASSES))
            bias = random.normal(model_means[client], 1, _CLASSES)
            x = centres[client] + random.standard_normal((size, _FEATURES)) * deviations
            y = (x @ weights + bias).argmax(1)
            split = np.where(np.arange(size) < max(size * 9 // 10, 1), TRAIN, TEST)
            yield Samples("Synthetic", x, y, np.full(size, client), split)
