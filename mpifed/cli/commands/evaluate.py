"""`mpifed evaluate`."""

import json
import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpifed.cli.terminal import is_first_process, say
from mpifed.errors import BadInput
from mpifed.experiment.scores import has_imagined_epsilon
from mpifed.experiment.sections import with_defaults
from mpifed.storage.checkpoint import checkpoint_in


def evaluate(arguments: Namespace) -> int:
    """Print the scores of a run's saved model, on its own data or on other data."""
    folder = arguments.file
    if folder is None:
        raise BadInput("evaluate needs a run's folder. Write `mpifed evaluate DIR`.")
    if not is_first_process():
        return 0

    from mpifed.saved_models.scoring import score_saved_model

    scores = score_saved_model(folder, arguments.overrides, arguments.best, arguments.accept_changes)
    if "epsilon" in scores and has_imagined_epsilon(_stored_settings(folder)):
        scores["imagined_epsilon"] = scores.pop("epsilon")
    say(json.dumps(scores, indent=2) if arguments.json else _as_text(scores), sys.stdout)
    return 0


def _stored_settings(folder: Path) -> dict[str, Any]:
    return with_defaults(json.loads(checkpoint_in(folder).attributes["config"]))


def _as_text(scores: Mapping[str, float]) -> str:
    width = max(map(len, scores))
    lines = []
    for name, value in scores.items():
        shown = str(value) if name == "round" else f"{value:.4g}"
        lines.append(f"{name:<{width}}  {shown}")
    return "\n".join(lines)
