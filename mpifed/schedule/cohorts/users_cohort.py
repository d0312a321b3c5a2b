"""`cohort.kind = "python"`: a user's selector of synchronous cohorts, or a user's asynchronous policy."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from pydantic import PrivateAttr

from mpifed.errors import BadInput
from mpifed.experiment.fields import UserCode, changed_keys
from mpifed.experiment.staleness import STALENESS_KEYS, StalenessSettings
from mpifed.experiment.traits import Causes, Trait
from mpifed.randomness import streams_set_aside
from mpifed.schedule.cohorts.users_policy import UsersPolicy
from mpifed.schedule.cohorts.users_selector import UsersSelector
from mpifed.schedule.policy import Policy
from mpifed.user_code.references import blamed_on_factory, resolve

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections


class UsersCohort:
    """Makes a `UsersSelector` of an object that has `select`, and a `UsersPolicy` of one that has `run_round`."""

    class Settings(StalenessSettings, UserCode):
        """Checking an experiment runs no code of the user's. So these learn which it is only when a run is set up."""

        traits = (Trait.CHOOSES_BY_TRAINING,)

        _class_name: str | None = PrivateAttr(None)
        _is_policy: bool = PrivateAttr(False)
        _remembers: bool = PrivateAttr(False)

        def with_code_loaded(self) -> Self:
            with streams_set_aside(), blamed_on_factory("cohort", self.factory):
                made = resolve(self.factory)(**self.args)
            loaded = self.model_copy()
            loaded._class_name = type(made).__name__
            loaded._is_policy = _is_policy(made, self.factory)
            loaded._remembers = _has(made, "remember")
            return loaded

        def policy_class(self) -> type[Policy]:
            loaded = self if self._class_name else self.with_code_loaded()
            return UsersPolicy if loaded._is_policy else UsersSelector

        def causes(self, name: str) -> Causes:
            causes = super().causes(name)
            if self._is_policy:
                causes[Trait.ASYNCHRONOUS] = f"the policy {self._class_name}"
                if not self._remembers:  # which is its only way to learn of the training
                    del causes[Trait.CHOOSES_BY_TRAINING]
            return causes

        def problems(self, experiment: "Sections") -> Iterator[str]:
            if self._is_policy and self.min_separation:
                yield f"{self._class_name} starts whom it likes. Remove cohort.min_separation, and let it keep count."
            if self._class_name and not self._is_policy:
                for key in sorted(STALENESS_KEYS.intersection(changed_keys(self))):
                    yield f"{self._class_name} selects synchronous cohorts, so no update is stale. Remove cohort.{key}."

        def updates_a_round(self, clients: int) -> float:
            return clients  # a guess. Privacy, which needs the true number, refuses this kind.

    def __new__(cls, settings: Settings, *others: Any) -> Policy:  # type: ignore[misc]
        return settings.policy_class()(settings, *others)


def _is_policy(made: object, factory: str) -> bool:
    is_policy = _has(made, "run_round")
    if is_policy == _has(made, "select"):
        methods = "both select and run_round. Rename one" if is_policy else "no method select or run_round. Give it one"
        raise BadInput(f"{factory} made a {type(made).__name__}, which has {methods}.")
    return is_policy


def _has(made: object, method: str) -> bool:
    return callable(getattr(made, method, None))
