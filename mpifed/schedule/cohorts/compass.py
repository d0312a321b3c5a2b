"""`cohort.kind = "compass"`: FedCompass, on the interface that users' policies have."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from mpifed.experiment.fields import Steps, changed_keys, setting
from mpifed.experiment.staleness import AsynchronousSettings
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.schedule.asynchronous import AsynchronousPolicy
from mpifed.schedule.cohorts.fedcompass import FedCompass
from mpifed.schedule.dispatcher import Dispatch, Dispatcher, plan_of
from mpifed.schedule.jobs import ClockState, RoundPlan
from mpifed.schedule.policy import Knowledge
from mpifed.schedule.work.counted import FixedSteps

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

_IF_NO_STEP = "No job arrives by its group's deadline. Raise cohort.deadline_factor, or lower cohort.max_steps."


class Compass(AsynchronousPolicy):
    """Runs the rounds of `FedCompass`. Client i weighs P_i, whoever else is in the step."""

    class Settings(AsynchronousSettings):
        min_steps: Steps = setting("The fewest local steps of a job", 20)
        max_steps: Steps = setting("The most, which a client's first job takes", 100)
        speed_momentum: Annotated[float, Field(ge=0, le=1)] = setting("The latest job's part in a client's pace", 0.9)
        deadline_factor: Annotated[float, Field(ge=1)] = setting(
            "A group waits this many times as long as planned", 1.5
        )
        traits = (Trait.KEEPS_SAMPLE_WEIGHTS,)

        def problems(self, experiment: "Sections") -> Iterator[str]:
            if self.min_steps > self.max_steps:
                yield f"cohort.min_steps is {self.min_steps}, more than cohort.max_steps, {self.max_steps}. Lower it."
            if changed_keys(experiment.work):
                yield "cohort.kind = compass sets the steps. Remove [work], and set cohort.min_steps and max_steps."
            if self.min_separation:
                yield "cohort.kind = compass keeps every client at work. Remove cohort.min_separation."

        def updates_a_round(self, clients: int) -> float:
            return clients  # at most. Privacy, which needs the true number, refuses this kind.

    settings: Settings

    def __post_init__(self) -> None:
        # The jobs that make personal models get no steps from the scheduler. They take those of a first job.
        unused = self.workload.rule
        steps = FixedSteps.Settings(kind="steps", steps=self.settings.max_steps)
        rule = FixedSteps(steps, unused.samples, unused.batch_size, unused.costs, unused.speeds)
        self.workload = replace(self.workload, rule=rule)

    def next_round(self, after: ClockState, knowledge: Knowledge) -> RoundPlan:
        settings = self.settings
        method = FedCompass(settings.min_steps, settings.max_steps, settings.speed_momentum, settings.deadline_factor)
        server = Dispatcher(Dispatch("cohort.kind = compass", self, after, knowledge.history, _IF_NO_STEP))
        method.run_round(server)
        return plan_of(server)

    def factors(self, plan: RoundPlan) -> Array:
        # The weights have been divided by this sum.
        return np.asarray(super().factors(plan) * self.shares(plan).sum())
