"""Building the algorithm that an experiment asks for, and checking the experiment against it."""

from mpifed.algorithms.base import implied_causes
from mpifed.algorithms.runner import Runner
from mpifed.algorithms.users.declared_traits import check_declared_traits
from mpifed.algorithms.users.user_algorithm import UserAlgorithm
from mpifed.algorithms.users.vetting import VettedRunner
from mpifed.experiment.algorithm import AlgorithmSettings
from mpifed.experiment.combinations import refuse_conflicts
from mpifed.experiment.registry import part
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait


def make_runner(settings: AlgorithmSettings, seed: int, adds_noise: bool = False, clients: int = 0) -> Runner:
    """Build the algorithm, inside the runner that calls it. A user's algorithm is vetted as it runs."""
    finetune_steps = getattr(settings, "finetune_steps", None)
    if isinstance(settings, UserAlgorithm.Settings):
        return VettedRunner(UserAlgorithm(settings).load(), seed, finetune_steps, adds_noise, clients)
    algorithm_class = part("algorithm", settings.kind)
    return Runner(algorithm_class(settings), finetune_steps, clients)


def with_traits_of(runner: Runner, experiment: Experiment) -> Experiment:
    """Return the experiment with all traits of the algorithm that was built, or raise BadInput if they conflict.

    Until now, neither a user's class was known, nor the members that an `__init__` sets.
    """
    algorithm = runner.algorithm
    if isinstance(experiment.algorithm, UserAlgorithm.Settings):
        experiment = experiment.model_copy(update={"algorithm": experiment.algorithm.bound_to(algorithm)})
        has_personal_models = runner.personalizes or experiment.has(Trait.PERSONAL_LAYERS)
        check_declared_traits(algorithm, has_personal_models)
        experiment.check_together()
    else:
        refuse_conflicts(implied_causes(algorithm) | experiment.all_causes())
    return experiment
