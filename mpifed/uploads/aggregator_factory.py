"""The aggregator that an experiment asks for."""

from mpifed.algorithms.runner import Runner
from mpifed.algorithms.weighting import Weigher
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.models.layout import Layout
from mpifed.parallel.world import World
from mpifed.schedule.policy import Policy
from mpifed.uploads.aggregator import Aggregator
from mpifed.uploads.privacy.budget import PrivacyBudget
from mpifed.uploads.privacy.private_mean import PrivateMean
from mpifed.uploads.robust.aggregator import RobustAggregator
from mpifed.uploads.unsummed import Unsummed


def make_aggregator(experiment: Experiment, runner: Runner, policy: Policy, layout: Layout, world: World) -> Aggregator:
    """Return the private mean, a robust rule, the plain weighted sum or no sum, as the experiment's traits say."""
    weigher = Weigher(experiment, runner, policy)
    if experiment.has(Trait.PRIVATE):
        _refuse_running_statistics(layout)
        return PrivateMean(weigher, PrivacyBudget(experiment, policy))
    if experiment.has(Trait.ROBUST):
        return RobustAggregator(weigher, world, layout.shared_sizes[0])
    if experiment.has(Trait.SERVERLESS):
        return Unsummed(weigher)
    return Aggregator(weigher)


def _refuse_running_statistics(layout: Layout) -> None:
    if layout.running_statistics:
        raise BadInput(
            f"The model keeps running statistics in {layout.running_statistics[0]}, which would reveal the clients' "
            'data without noise. Use GroupNorm or LayerNorm, or set model.personal = ["batch_norm"].'
        )
