"""The algorithm that an experiment asks for."""

import difflib
import logging

from mpifed.algorithms import averaging, corrections, personal
from mpifed.algorithms.base import Algorithm
from mpifed.algorithms.runner import Runner
from mpifed.algorithms.vetting import VettedRunner
from mpifed.errors import BadInput, blamed_on
from mpifed.experiment import learning
from mpifed.user_code.references import resolve

log = logging.getLogger(__name__)


def make_runner(settings: learning.AlgorithmSettings, seed: int) -> Runner:
    finetune_steps = getattr(settings, "finetune_steps", None)
    if isinstance(settings, learning.UserAlgorithm):
        return VettedRunner(_users(settings), seed, finetune_steps)
    return Runner(_built_in(settings), finetune_steps)


def _built_in(settings: learning.AlgorithmSettings) -> Algorithm:
    match settings:
        case learning.FedNova(variance_reduction=True):
            return corrections.VarianceReducedFedNova(settings.tau_eff)
        case learning.FedNova():
            return averaging.FedNova(settings.tau_eff)
        case learning.Plain(kind="scaffold"):
            return corrections.Scaffold()
        case learning.Plain(kind="local"):
            return personal.LocalOnly()
        case learning.Plain():
            return averaging.FedAvg()
        case learning.FedDyn():
            return corrections.FedDyn(settings.alpha)
        case learning.PFedMe():
            return personal.PFedMe(settings)
        case learning.PerFedAvg():
            return personal.PerFedAvg(settings)
        case learning.Ditto():
            return personal.Ditto(settings.lam)
        case learning.FedRep():
            return personal.FedRep(settings)
    raise AssertionError(settings)


def _users(settings: learning.UserAlgorithm) -> Algorithm:
    with blamed_on(f"The algorithm factory {settings.factory} failed", "Fix it, or algorithm.args."):
        algorithm = resolve(settings.factory)(**settings.args)
    if not isinstance(algorithm, Algorithm):
        raise BadInput(f"{settings.factory} returned a {type(algorithm).__name__}. Return an mpifed.Algorithm.")
    for names in (algorithm.client_state, algorithm.server_state, algorithm.records):
        if isinstance(names, str) or not all(isinstance(name, str) and name.isidentifier() for name in names):
            raise BadInput(f'{settings.factory} names its state {names!r}. Use a tuple of words, as in ("memory",).')
    if algorithm.personal and settings.finetune_steps:
        raise BadInput(f"{settings.factory} has personal models already. Remove algorithm.finetune_steps.")
    _warn_of_typos(algorithm)
    return algorithm


def _warn_of_typos(algorithm: Algorithm) -> None:
    """A misspelt member overrides nothing."""
    own = {name for kind in type(algorithm).__mro__ if kind not in Algorithm.__mro__ for name in vars(kind)}
    members = {name for name in vars(Algorithm) if not name.startswith("_")}
    for name in sorted(own - members):
        for meant in difflib.get_close_matches(name, members - own, n=1, cutoff=0.85) if name[0] != "_" else ():
            log.warning(f"{type(algorithm).__name__}.{name} overrides nothing. Did you mean {meant}?")
