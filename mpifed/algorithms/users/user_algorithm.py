"""The `python` kind: an algorithm that the user's code makes."""

from __future__ import annotations

import difflib
import json
import logging
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from pydantic import PrivateAttr

from mpifed.algorithms.base import Algorithm, implied_causes
from mpifed.algorithms.users.declared_traits import declared_causes, nested_settings
from mpifed.errors import BadInput
from mpifed.experiment.algorithm import AlgorithmSettings, FineTuningSettings, UpdateNormalization
from mpifed.experiment.fields import UserCode
from mpifed.experiment.mistakes import checked_table
from mpifed.experiment.traits import Causes
from mpifed.user_code.references import blamed_on_factory, resolve

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

log = logging.getLogger(__name__)

_SHARED_KEYS = ("weights", "finetune_steps")
"""The keys that are set in `[algorithm]` itself, and not in its `args`."""


class UserAlgorithm:
    """Makes the user's algorithm. A class with nested `Settings` is built from them, as a built-in one is."""

    class Settings(FineTuningSettings, UserCode):
        """Checking an experiment runs no code of the user's. So these learn their traits only when a run is set up."""

        _nested: AlgorithmSettings | None = PrivateAttr(None)
        _causes: Causes = PrivateAttr(default_factory=dict)

        def bound_to(self, algorithm: Algorithm) -> Self:
            """Return a copy that has the traits, the demands and the normalization of the algorithm that was made."""
            bound = self.model_copy()
            bound._nested = nested_settings(algorithm)
            bound._causes = implied_causes(algorithm) | declared_causes(algorithm)
            return bound

        def causes(self, name: str) -> Causes:
            return super().causes(name) | self._causes

        def problems(self, experiment: Sections) -> Iterator[str]:
            if self._nested is not None:
                yield from self._nested.problems(experiment)

        @property
        def normalization(self) -> UpdateNormalization | None:
            return None if self._nested is None else self._nested.normalization

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def load(self) -> Algorithm:
        """Call the user's factory, and refuse what it returns unless that is a well-formed algorithm."""
        reference = self._settings.factory
        with blamed_on_factory("algorithm", reference):
            algorithm = self._call_factory()
        if not isinstance(algorithm, Algorithm):
            raise BadInput(f"{reference} returned a {type(algorithm).__name__}. Return an mpifed.Algorithm.")
        for names in (algorithm.client_state, algorithm.server_state, algorithm.server_memory, algorithm.records):
            if not _are_words(names):
                raise BadInput(f'{reference} names its state {names!r}. Use a tuple of words, as in ("memory",).')
        if in_both := set(algorithm.server_state) & set(algorithm.server_memory):
            raise BadInput(f"{reference} has {min(in_both)!r} in both server_state and server_memory. Remove one.")
        if algorithm.personal and self._settings.finetune_steps:
            raise BadInput(f"{reference} has personal models already. Remove algorithm.finetune_steps.")
        self._refuse_ignored_settings(algorithm)
        _warn_of_typos(algorithm)
        return algorithm

    def _call_factory(self) -> object:
        settings = self._settings
        factory = resolve(settings.factory)
        maker: Any = factory
        if isinstance(factory, partial) and not factory.args:
            maker = factory.func  # its keywords are in `args` too
        settings_class = _settings_class(maker)
        if settings_class is None:
            return factory(**settings.args)
        self._refuse_ignored_defaults(getattr(maker, "__name__", settings.factory), settings_class)
        shared = {key: getattr(settings, key) for key in _SHARED_KEYS if key in settings_class.model_fields}
        return maker(checked_table("algorithm.args", settings_class, shared | settings.args))

    def _refuse_ignored_defaults(self, name: str, settings_class: type[AlgorithmSettings]) -> None:
        """Refuse a class's own default for a shared key, unless the experiment sets that key.

        An experiment is checked, stored and compared without the user's code, so it cannot take a default from there.
        """
        for key in _SHARED_KEYS:
            field = settings_class.model_fields.get(key)
            if field is None or key in self._settings.model_fields_set:
                continue
            if field.is_required():
                raise BadInput(f"{name} needs a value for {key}. Set algorithm.{key}.")
            default = field.get_default(call_default_factory=True)
            if default != getattr(self._settings, key):
                raise BadInput(
                    f"The default of {name}.Settings.{key} has no effect, since the run takes that key from "
                    f"[algorithm]. Set algorithm.{key} = {json.dumps(default)}."
                )

    def _refuse_ignored_settings(self, algorithm: Algorithm) -> None:
        """Refuse nested settings that the run would not heed. It reads the shared keys from `[algorithm]`."""
        nested = nested_settings(algorithm)
        name = type(algorithm).__name__
        if nested is None:
            if _settings_class(type(algorithm)):
                raise BadInput(f"{name} drops its Settings, and their traits with them. Keep them as self.settings.")
            return
        self._refuse_ignored_defaults(name, type(nested))
        for key in _SHARED_KEYS:
            if key in nested.model_fields_set and getattr(nested, key) != getattr(self._settings, key):
                raise BadInput(f"{key} has no effect among the settings of {name}. Set algorithm.{key} instead.")


def _settings_class(maker: object) -> type[AlgorithmSettings] | None:
    nested = getattr(maker, "Settings", None)
    return nested if isinstance(nested, type) and issubclass(nested, AlgorithmSettings) else None


def _are_words(names: Any) -> bool:
    return not isinstance(names, str) and all(isinstance(name, str) and name.isidentifier() for name in names)


def _warn_of_typos(algorithm: Algorithm) -> None:
    """Warn of each member whose name is nearly that of one of `Algorithm`'s, which it then fails to override."""
    subclasses = [base for base in type(algorithm).__mro__ if base not in Algorithm.__mro__]
    defined = {name for base in subclasses for name in vars(base) if not name.startswith("_")}
    members = {name for name in vars(Algorithm) if not name.startswith("_")}
    for name in sorted(defined - members):
        for meant in difflib.get_close_matches(name, members - defined, n=1, cutoff=0.85):
            log.warning(f"{type(algorithm).__name__}.{name} overrides nothing. Did you mean {meant}?")
