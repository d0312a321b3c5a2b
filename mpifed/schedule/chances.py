"""Each client's chance that a round uses its update, where the settings fix that exactly."""

from collections.abc import Iterator

from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.ragged import Array
from mpifed.schedule.levels import LevelledWorkload
from mpifed.schedule.policy import Policy
from mpifed.schedule.priced_workload import PricedWorkload


def chances_of_taking_part(experiment: Experiment, policy: Policy) -> Array:
    """Return each client's chance of being drawn and not dropping out, or raise BadInput if more than that decides."""
    drawn = experiment.cohort.chances_of_being_drawn(policy.population.shares)
    cause = next(_other_influences(experiment, policy), None)
    if drawn is None or cause:
        cause = cause or f"cohort.kind = {experiment.cohort.kind}"
        raise BadInput(
            f"The algorithm needs each client's chance of taking part, and under {cause} that has no formula. "
            "Change that setting, or give the chances yourself, as in fedstale's algorithm.chances."
        )
    chances: Array = drawn * (1 - policy.workload.speeds.dropout)
    return chances


def _other_influences(experiment: Experiment, policy: Policy) -> Iterator[str]:
    """Yield the settings that decide who takes part, besides the cohort's draw and random dropouts."""
    if not policy.population.availability.is_always_online:
        yield "clock.availability"
    if (experiment.cohort.min_separation or 0) > 1:
        yield "cohort.min_separation"
    if getattr(experiment.cohort, "keep", None):
        yield "cohort.keep"
    if experiment.cohort.quorum:
        yield "cohort.quorum"

    workload = policy.workload
    trace = workload.speeds.trace
    if trace and "dropout" in trace.columns:
        yield "a dropout that changes with time"
    if workload.rule.timeout:
        yield "work.timeout"

    # If its jobs are all alike, a client always meets a deadline, or never does and so needs no chance.
    if workload.rule.round_seconds:
        if workload.speeds.is_ever_set("jitter"):
            yield "clock.jitter with work.seconds"
        if trace or isinstance(workload, PricedWorkload | LevelledWorkload):
            yield "work.seconds with speeds or costs that change"
