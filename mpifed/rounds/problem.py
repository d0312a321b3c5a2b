"""An experiment made ready: its data, its model and the parts of its round."""

from dataclasses import dataclass

from mpifed.algorithms.parts import Part
from mpifed.algorithms.runner import Runner
from mpifed.algorithms.stages import Pipeline
from mpifed.algorithms.weighting import Weighting, weigh
from mpifed.data.federation import Federation
from mpifed.engine.choice import EngineChoice
from mpifed.experiment.schema import Experiment
from mpifed.models.model import Model, Weights
from mpifed.rounds.aggregators import Aggregator
from mpifed.schedule.factory import Schedule
from mpifed.schedule.jobs import RoundPlan


@dataclass(frozen=True)
class Problem:
    experiment: Experiment
    federation: Federation
    model: Model
    initial: Weights
    engine: EngineChoice
    schedule: Schedule
    runner: Runner
    pipeline: Pipeline
    aggregator: Aggregator

    @property
    def parts(self) -> list[Part]:
        return [self.runner, *self.pipeline.stages, self.aggregator]

    def weigh(self, plan: RoundPlan) -> Weighting:
        return weigh(self.experiment, self.runner, self.schedule.selector, plan)
