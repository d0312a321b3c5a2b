"""The traits that a user's algorithm declares. Each takes its full effect, or the algorithm is refused."""

from mpifed.algorithms.base import Algorithm, overrides
from mpifed.errors import BadInput
from mpifed.experiment.algorithm import AlgorithmSettings
from mpifed.experiment.traits import Causes, Conditional, Trait

_OF_ALGORITHMS = (
    Trait.PERSONAL_LAYERS,
    Trait.NO_GLOBAL_MODEL,
    Trait.TRAINS_ALONE,
    Trait.CONTROL_VARIATES,
    Trait.NO_PROXIMAL_TERM,
    Trait.NO_STALENESS_FACTOR,
    Trait.TAKES_NO_FACTORS,
    Trait.COUNTS_LAST_UPDATES,
    # These only rule out combinations, and built-in algorithms declare them.
    Trait.NEEDS_NORMALIZER,
    Trait.NEEDS_SYNCHRONY,
    Trait.SCALES_BY_COHORT,
    Trait.SENDS_MORE_VECTORS,
    Trait.SEVERAL_DESCENTS,
    Trait.OWN_COEFFICIENTS,
    Trait.NEEDS_ONE_SERVER,
    Trait.KEEPS_CLIENT_STATE,
    Trait.PERSONALIZES,
)


def nested_settings(algorithm: Algorithm) -> AlgorithmSettings | None:
    settings = getattr(algorithm, "settings", None)
    return settings if isinstance(settings, AlgorithmSettings) else None


def declared_causes(algorithm: Algorithm) -> Causes:
    """Return the traits that the nested settings declare, each with the class or the argument that brings it.

    Those that the class's members imply are left out. The object's members may differ, and they are what counts.
    """
    nested = nested_settings(algorithm)
    if nested is None:
        return {}
    traits = nested.declared_traits()
    unconditional = {trait: type(algorithm).__name__ for trait in traits if isinstance(trait, Trait)}
    return nested.causes_among(traits, "algorithm.args") | unconditional


def check_declared_traits(algorithm: Algorithm, has_personal_models: bool) -> None:
    """Refuse traits that would be overlooked, that belong to other parts, or that the algorithm's members belie."""
    name = type(algorithm).__name__
    _refuse_misplaced_traits(algorithm)
    declared = declared_causes(algorithm)
    for trait in declared:
        if trait not in _OF_ALGORITHMS:
            raise BadInput(f"{name} declares {trait.name}, which is no trait of an algorithm. Remove it.")

    if Trait.TRAINS_ALONE in declared:
        _refuse_use_of_the_server(algorithm)
    if Trait.NO_GLOBAL_MODEL in declared and not has_personal_models:
        raise BadInput(
            f"{name} {Trait.NO_GLOBAL_MODEL.value}, and has no personal models to be judged by. "
            f"Set {name}.personal = True and return them from `personalize`, or remove the trait."
        )


def not_alone(algorithm: Algorithm, fault: str, cure: str) -> BadInput:
    """Return the refusal of an algorithm that declares TRAINS_ALONE, and does not keep to it."""
    return BadInput(f"{type(algorithm).__name__} declares TRAINS_ALONE, but {fault}. {cure}, or remove the trait.")


def _refuse_use_of_the_server(algorithm: Algorithm) -> None:
    name = type(algorithm).__name__
    if algorithm.vectors_sent:
        raise not_alone(algorithm, "sends its model", f"Set {name}.vectors_sent = 0")
    if algorithm.server_state:
        raise not_alone(algorithm, "shares vectors through the server", f"Remove {name}.server_state")
    for method in ("receive", "finish", "server_step"):
        if overrides(algorithm, method):
            raise not_alone(algorithm, "has a step on the server", f"Remove {name}.{method}")


def _refuse_misplaced_traits(algorithm: Algorithm) -> None:
    holders: list[object] = [algorithm]
    if nested_settings(algorithm) is None:
        holders.append(getattr(algorithm, "Settings", None))
    for holder in holders:
        traits = getattr(holder, "traits", ())
        listed = traits if isinstance(traits, tuple | list | set) else (traits,)
        if any(isinstance(trait, Trait | Conditional) for trait in listed):
            raise BadInput(
                f"The traits of {type(algorithm).__name__} have no effect where they stand. "
                "Declare them in a nested `class Settings(AlgorithmSettings)`."
            )
