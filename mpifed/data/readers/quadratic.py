"""Quadratic objectives, whose optimum is known exactly."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from pydantic import model_validator

from mpifed.data.readers.base import Reader
from mpifed.data.readers.generated import GeneratedSettings, check_size
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Samples, Source
from mpifed.errors import BadInput
from mpifed.experiment.fields import Clients, Count, Positive, changed_keys, setting
from mpifed.experiment.registry import PARTS
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, generator

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections


class Quadratic(Reader):
    """Client i minimizes F_i(x) = |x - e_i|^2 / 2. Its one sample is its optimum e_i.

    Wang et al. (2020), "Tackling the Objective Inconsistency Problem in Heterogeneous Federated Optimization".
    """

    class Settings(GeneratedSettings):
        optima: list[list[float]] | None = setting("Each client's optimum", None)
        weights: list[Positive] | None = setting("Each client's weight; equal if unset", None)
        clients: Clients | None = setting("Draw this many optima from N(0, 0.01 I) instead", None)
        dimension: Count | None = setting("Length of the drawn optima", None)

        task: ClassVar[str | None] = "quadratic"

        @model_validator(mode="after")
        def _check_shapes(self) -> Self:
            are_drawn = self.optima is None and self.clients and self.dimension
            are_given = self.optima is not None and not self.clients and not self.dimension
            if not (are_drawn or are_given):
                raise BadInput("Quadratic data needs either data.optima, or data.clients and data.dimension.")
            lengths = {len(optimum) for optimum in self.optima or ()}
            if are_given and (len(lengths) != 1 or 0 in lengths):
                raise BadInput("data.optima should list one vector a client, all of one length.")
            clients = self.clients or len(self.optima or ())
            if self.weights is not None and len(self.weights) != clients:
                raise BadInput(f"data.weights has {len(self.weights)} entries. Give {clients}, one a client.")
            return self

        def problems(self, experiment: "Sections") -> Iterator[str]:
            if _is_changed(experiment, "model", but_for=["init"]):
                yield "Quadratic data brings its own model and loss. Remove the [model] settings."
            if _is_changed(experiment, "partition", but_for=["clients"]):
                yield "Quadratic data has one point a client, which cannot be split. Remove [partition]."
            if self.normalize != "none":
                yield "data.normalize would move the quadratics' optima. Remove it."
            if self.weights and experiment.algorithm.weights == "uniform":
                yield 'algorithm.weights = "uniform" would ignore data.weights. Remove one of them.'

        @property
        def draws_from_run_seed(self) -> bool:
            return self.optima is None

        @property
        def client_weights(self) -> list[float] | None:
            return self.weights

    settings: Settings

    def source(self, recipe: Recipe) -> Source:
        def read() -> Iterator[Samples]:
            optima = self.optima(recipe.seed or 0)
            yield Samples("data.optima", optima, np.zeros_like(optima), client=np.arange(len(optima)))

        return Source(read, may_hold_windows=False)

    def optima(self, seed: int) -> Array:
        """Return a row for each client. `seed` is the run's."""
        clients = self.settings.clients
        dimension = self.settings.dimension
        if not (clients and dimension):
            return np.array(self.settings.optima)
        check_size(clients * dimension, "data.clients or data.dimension")
        return generator(derive(seed, Purpose.OPTIMA)).normal(0, 0.1, (clients, dimension))


def _is_changed(experiment: "Sections", name: str, but_for: Collection[str]) -> bool:
    """Tell whether a section differs from its default kind with that kind's default keys."""
    section = getattr(experiment, name)
    default_kind = next(iter(PARTS[name]))
    return section.kind != default_kind or any(key not in but_for for key in changed_keys(section))
