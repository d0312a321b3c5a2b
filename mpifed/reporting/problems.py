"""What a run's method was up against. Nothing is tuned across problems, since the easiest would win."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from mpifed.experiment.keys import PATH_KEYS
from mpifed.storage.variants import Origin

_PREFIXES = (
    "data.",
    "partition.",
    "clock.",
    "byzantine.",
    "privacy.epsilon",
    "privacy.delta",
    "privacy.noise_",
    "stop.epsilon",
)
_CHOSEN_BY_THE_METHOD = ("data.normalize", "data.augment", "data.transform")
_WITHOUT_EFFECT = ("clock.real_time", "data.download")


def problems_of(settings: Sequence[Mapping[str, Any]], origins: Sequence[Origin]) -> list[str]:
    """Return a text for each run, which is the same for runs on one problem."""
    problems = [{key: value for key, value in flat.items() if _is_of_the_problem(key)} for flat in settings]

    # The content counts only where it is known to differ, since older runs lack the digests.
    for key in filter(_is_of_the_problem, PATH_KEYS):
        digests = [origin.digest_of(key) for origin in origins]
        if len(set(digests) - {None}) > 1:
            for problem, digest in zip(problems, digests, strict=True):
                problem[f"content of {key}"] = digest
    return [json.dumps(problem, sort_keys=True) for problem in problems]


def _is_of_the_problem(key: str) -> bool:
    return key.startswith(_PREFIXES) and key not in _CHOSEN_BY_THE_METHOD + _WITHOUT_EFFECT
