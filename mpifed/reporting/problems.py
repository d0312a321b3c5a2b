"""What a run's method was up against. Nothing is tuned across problems, since the easiest would win."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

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

    # A file's content counts only where it is known to differ, since older runs lack the digests.
    digests_by_file = defaultdict(set)
    for problem, origin in zip(problems, origins, strict=True):
        for key, path in problem.items():
            if digest := origin.digest_of(key):
                digests_by_file[key, path].add(digest)
    for problem, origin in zip(problems, origins, strict=True):
        for (key, path), digests in digests_by_file.items():
            if len(digests) > 1 and problem.get(key) == path:
                problem[key] = origin.digest_of(key)
    return [json.dumps(problem, sort_keys=True) for problem in problems]


def _is_of_the_problem(key: str) -> bool:
    return key.startswith(_PREFIXES) and key not in _CHOSEN_BY_THE_METHOD + _WITHOUT_EFFECT
