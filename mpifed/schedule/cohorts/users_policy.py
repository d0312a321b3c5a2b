"""A user's asynchronous policy under `cohort.kind = "python"`."""

from mpifed.ragged import Array
from mpifed.schedule.asynchronous import AsynchronousPolicy
from mpifed.schedule.dispatcher import Dispatch, Dispatcher, plan_of
from mpifed.schedule.jobs import ClockState, History, RoundPlan
from mpifed.schedule.plugin_policy import PluginPolicy
from mpifed.schedule.policy import Knowledge


class UsersPolicy(PluginPolicy, AsynchronousPolicy):
    """Lets the user's object run each round on a `Dispatcher`."""

    opening_method = "run_round"

    def next_round(self, after: ClockState, knowledge: Knowledge) -> RoundPlan:
        server = Dispatcher(Dispatch(f"{self._plugin.name}.run_round", self, after, knowledge.history))
        self._call("run_round", server.round, server)
        return plan_of(server)

    def remember(self, history: History, plan: RoundPlan, losses: Array) -> History:
        return self._remembered(plan.history, plan, losses)
