"""What a checkpoint says of its run's algorithm. No code of the user's is loaded to find out."""

from typing import Any

from mpifed.algorithms.factory import make_runner
from mpifed.experiment.algorithm import stored_run_has
from mpifed.experiment.fields import UserCode
from mpifed.experiment.sections import checked_section
from mpifed.experiment.traits import Trait
from mpifed.storage.checkpoint import Checkpoint

_WHEN_UNRECORDED = {"personalizes": True, "adapts": True, "personal_state": None}
"""Early releases recorded nothing of a user's algorithm. Running its code again is right for any."""


def export_facts(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return what the run recorded for exports. Early releases recorded nothing."""
    return dict(checkpoint.decoded("exports")) if "exports" in checkpoint.attributes else {}


def algorithm_has(checkpoint: Checkpoint, trait: Trait) -> bool:
    """Return whether the run's algorithm has the trait."""
    config = checkpoint.decoded("config")
    return stored_run_has(trait, config, export_facts(checkpoint).get("algorithm_traits", ()))


def personal_model_facts(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the run's `Runner.export_facts`. A built-in algorithm is asked anew, since old checkpoints lack some."""
    config = checkpoint.decoded("config")
    settings = checked_section("algorithm", config["algorithm"])
    stored = export_facts(checkpoint)
    if isinstance(settings, UserCode):
        facts = _WHEN_UNRECORDED | stored
    else:
        facts = make_runner(settings, config["seed"]).export_facts()
    return facts | dict(stored.get("topology", {}))
