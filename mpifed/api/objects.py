"""A model, data or an algorithm that is passed as it is, as the settings of a factory that gives it."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.utils.data import Dataset

from mpifed.algorithms.base import Algorithm
from mpifed.errors import BadInput, blamed_on
from mpifed.experiment.fields import UserCode
from mpifed.experiment.loading import Draft, read_toml
from mpifed.experiment.passed import digest_of, without_addresses
from mpifed.experiment.schema import Experiment
from mpifed.parallel.world import World

_WANTED = {
    "model": "a torch.nn.Module",
    "data": "a mapping with x and y, a Dataset",
    "algorithm": "an mpifed.Algorithm",
}


def as_settings(world: World, **passed: Any) -> dict[str, Any]:
    """On all ranks together. They may have drawn different starting weights, so all take rank 0's."""
    if isinstance(module := passed["model"], nn.Module) and world.size > 1:
        state = world.broadcast(_tensors(module) if world.rank == 0 else {})
        with world.together(), blamed_on("The ranks passed different models", "Pass the same on each."):
            passed["model"] = copy.deepcopy(module)
            passed["model"].load_state_dict(state, strict=False)
    with world.together():
        return {name: {"kind": "python", **_table(name, one)} for name, one in passed.items() if one is not None}


def table_of(given: object) -> tuple[dict[str, Any], Path]:
    """An experiment's or a sweep's settings, and the folder that their paths start from."""
    if isinstance(given, Path):
        return read_toml(given), given.absolute().parent
    if isinstance(given, Experiment):
        return given.model_dump(exclude_unset=True), Path.cwd()
    if not isinstance(given, Mapping):
        raise BadInput(f"The experiment is a {type(given).__name__}. Pass a path, a mapping or an Experiment.")
    return _with_tables(given), Path.cwd()


def drafted(given: object, passed: Mapping[str, Any]) -> Draft:
    draft = Draft()
    draft.apply(*table_of(given))
    draft.apply(passed, Path.cwd())
    return draft


def has_passed_module(experiment: Experiment) -> bool:
    model = experiment.model
    return isinstance(model, UserCode) and model.factory.startswith("__main__:") and "layers" in model.args


def _table(section: str, one: Any) -> dict[str, Any]:
    match section, one:
        case "model", nn.Module():
            layers = digest_of([without_addresses(repr(one)), _plain_attributes(one)])
            return _giving(section, type(one).__qualname__, partial(copy.deepcopy, one), {"layers": layers})
        case "algorithm", Algorithm():
            args = {name: value if _is_plain(value) else digest_of(value) for name, value in vars(one).items()}
            return _giving(section, type(one).__qualname__, partial(copy.deepcopy, one), args)
        case "data", Mapping() | Dataset():
            return _giving(section, section, partial(dict, one if isinstance(one, Mapping) else {"train": one}), {})
    if not callable(one) or isinstance(one, nn.Module):
        raise BadInput(f"{section} is a {type(one).__name__}. Pass {_WANTED[section]}, or a function that makes one.")
    return {"factory": one, **({"args": one.keywords} if isinstance(one, partial) and one.keywords else {})}


def _giving(section: str, name: str, copied: Callable[[], Any], recorded: dict[str, Any]) -> dict[str, Any]:
    """The arguments only record what tells this object from others of its class."""

    def factory(*shapes: Any, **args: Any) -> Any:
        if args != recorded:
            raise BadInput(f"{section}.args cannot change an object that is made already. Pass its class or a factory.")
        return copied()

    factory.__module__, factory.__qualname__ = "__main__", name
    return {"factory": factory, **({"args": recorded} if recorded else {})}


def _with_tables(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A model or an algorithm may stand in place of its section, also in a sweep's case."""
    found = dict(settings)
    for name, one in settings.items():
        if name in ("model", "algorithm") and (callable(one) or isinstance(one, Algorithm)):
            found[name] = {"kind": "python", **_table(name, one)}
        elif name == "cases" and isinstance(one, Mapping):
            found[name] = {case: _with_tables(its) if isinstance(its, Mapping) else its for case, its in one.items()}
    return found


def _plain_attributes(module: nn.Module) -> list[Any]:
    return [
        [value for name, value in vars(layer).items() if name != "training" and _is_plain(value)]
        for layer in module.modules()
    ]


def _is_plain(value: object) -> bool:
    return isinstance(value, bool | int | float | str)


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    state = module.state_dict().items()
    return {key: value.cpu() for key, value in state if isinstance(value, Tensor) and not nn.parameter.is_lazy(value)}
