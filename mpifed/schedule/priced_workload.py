"""Making jobs whose costs differ by round and by client."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mpifed.ragged import Array
from mpifed.schedule.work.rule import Costs
from mpifed.schedule.workload import Workload

Pricing = Callable[[int, Array], Costs]
"""Given a round and some clients, it returns the costs of the jobs that they start in it, with an entry for each."""


@dataclass(frozen=True, eq=False)
class PricedWorkload(Workload):
    """Makes each lot of jobs as a plain workload would that had their costs."""

    pricing: Pricing

    def assign(self, round_number: int, clients: Array, *arguments: Any, **keywords: Any) -> Array:
        rule = copy.copy(self.rule)
        rule.costs = self.pricing(round_number, clients)
        return Workload(rule, rule.costs, self.speeds, self.seed).assign(round_number, clients, *arguments, **keywords)
