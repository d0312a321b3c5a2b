"""Turning a model, data or an algorithm that is passed as an object into the settings of a factory that gives it."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.utils.data import Dataset

from mpifed.algorithms.base import Algorithm
from mpifed.errors import BadInput, blamed_on
from mpifed.experiment.passed import digest_of, without_addresses
from mpifed.experiment.schema import Experiment
from mpifed.parallel.world import World

_EXPECTED = {
    "model": "a torch.nn.Module",
    "data": "a mapping with x and y, a Dataset",
    "algorithm": "an mpifed.Algorithm",
}


def sections_for_objects(world: World, model: Any, data: Any, algorithm: Any) -> dict[str, Any]:
    """Return a section for each of the three that is not None. All ranks call it together."""
    if isinstance(model, nn.Module) and world.size > 1:
        model = _with_weights_of_root(model, world)
    passed = {"model": model, "data": data, "algorithm": algorithm}
    with world.together():
        return {name: _section_for(name, value) for name, value in passed.items() if value is not None}


def with_objects_as_sections(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with a section wherever a model or an algorithm stands in its place, also in a case."""
    converted = dict(settings)
    for name, value in settings.items():
        if name in ("model", "algorithm") and (callable(value) or isinstance(value, Algorithm)):
            converted[name] = _section_for(name, value)
        elif name == "cases" and isinstance(value, Mapping):
            converted[name] = {
                case: with_objects_as_sections(table) if isinstance(table, Mapping) else table
                for case, table in value.items()
            }
    return converted


def has_passed_module(experiment: Experiment) -> bool:
    """Return whether the model was passed as a module, with weights of its own, and not as a factory."""
    model = dict(experiment.model)
    return model.get("factory", "").startswith("__main__:") and "layers" in model["args"]


def _with_weights_of_root(module: nn.Module, world: World) -> nn.Module:
    """Return a copy with rank 0's weights, since the ranks may have drawn different ones."""
    weights = world.broadcast(_initialized_tensors(module) if world.rank == 0 else {})
    with world.together(), blamed_on("The ranks passed different models", "Pass the same on each."):
        module = copy.deepcopy(module)
        module.load_state_dict(weights, strict=False)
    return module


def _initialized_tensors(module: nn.Module) -> dict[str, Tensor]:
    return {
        key: value.cpu()
        for key, value in module.state_dict().items()
        if isinstance(value, Tensor) and not nn.parameter.is_lazy(value)
    }


def _section_for(section: str, value: Any) -> dict[str, Any]:
    factory, args = _factory_and_args(section, value)
    table = {"kind": "python", "factory": factory}
    if args:
        table["args"] = args
    return table


def _factory_and_args(section: str, value: Any) -> tuple[Callable[..., Any], dict[str, Any]]:
    """For an object that is made already, the arguments only record what tells it from others of its class."""
    args: dict[str, Any]
    match section, value:
        case "model", nn.Module():
            args = {"layers": digest_of([without_addresses(repr(value)), _plain_attributes_of_layers(value)])}
            return _factory_of(section, type(value).__qualname__, partial(copy.deepcopy, value), args), args
        case "algorithm", Algorithm():
            args = {name: held if _is_plain(held) else digest_of(held) for name, held in vars(value).items()}
            return _factory_of(section, type(value).__qualname__, partial(copy.deepcopy, value), args), args
        case "data", Mapping():
            return _factory_of(section, "data", partial(dict, value), {}), {}
        case "data", Dataset():
            return _factory_of(section, "data", partial(dict, {"train": value}), {}), {}

    if not callable(value) or isinstance(value, nn.Module):
        raise BadInput(
            f"{section} is a {type(value).__name__}. Pass {_EXPECTED[section]}, or a function that makes one."
        )
    return value, value.keywords if isinstance(value, partial) else {}


def _factory_of(section: str, name: str, copied: Callable[[], Any], recorded: dict[str, Any]) -> Callable[..., Any]:
    """Return a factory that gives a copy of the object, and passes for a function `name` of the caller's script."""

    # Runs of release 1.0.0 hold a digest of this function's text and closure, so an edit would keep them from resuming.
    def factory(*shapes: Any, **args: Any) -> Any:
        if args != recorded:
            raise BadInput(f"{section}.args cannot change an object that is made already. Pass its class or a factory.")
        return copied()

    factory.__module__ = "__main__"
    factory.__qualname__ = name
    return factory


def _plain_attributes_of_layers(module: nn.Module) -> list[Any]:
    return [
        [value for name, value in vars(layer).items() if name != "training" and _is_plain(value)]
        for layer in module.modules()
    ]


def _is_plain(value: object) -> bool:
    return isinstance(value, bool | int | float | str)
