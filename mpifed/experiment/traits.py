"""Traits: what the rest of mpifed may know about a part, in place of its name."""

from dataclasses import dataclass, replace
from enum import Enum


class Trait(Enum):
    """Each value completes a sentence whose subject is a setting, as in "model.personal keeps personal layers"."""

    # Of the schedule
    ASYNCHRONOUS = "is asynchronous"
    NEEDS_SYNCHRONY = "assumes synchronous rounds"
    NO_STALENESS_FACTOR = "counts a stale update in full"
    FIXES_ROUND_LENGTH = "fixes a round's length"
    COUPLES_STEPS = "makes a client's steps depend on who else trains"
    NEEDS_QUORUM = "uses an update only if enough others arrive"
    GROWS_BATCHES = "grows the clients' batches"
    CHOOSES_BY_TRAINING = "may choose clients by their data"
    CHOOSES_BY_LOSS = "chooses clients by the global model's loss"
    KEEPS_SAMPLE_WEIGHTS = "keeps the sample weights as they are"

    # Of the models
    NO_GLOBAL_MODEL = "leaves no whole global model"
    PERSONAL_LAYERS = "keeps personal layers"
    PERSONALIZES = "gives each client a model of its own"
    KEEPS_CLIENT_STATE = "keeps state on each client"
    SCORES_GLOBAL_MODEL = "scores the global model"
    MEASURES_GLOBAL_LOSS = "measures the global model's loss"
    STATIC_NORM = "has BatchNorm's statistics only while the global model is scored"
    CHOOSES_BY_VALIDATION = "chooses a round by the clients' data"

    # Of the algorithm and its solver
    CONTROL_VARIATES = "needs a solver that sums gradients"
    NEEDS_NORMALIZER = "needs the solver's normalizer"
    ADAPTIVE_SOLVER = "scales each gradient by those before it"
    KEEPS_SOLVER_STATE = "carries the solver's state from job to job"
    SEVERAL_DESCENTS = "runs the solver more than once in a job"
    READS_UPDATE_NORMS = "compares the norms of single updates with that of their mean"
    OWN_SERVER_STEP = "changes the mean update on the server"
    SCALES_BY_COHORT = "scales the step by who takes part"
    SENDS_MORE_VECTORS = "sends a second vector"
    SENDS_NOTHING = "sends nothing"
    TRAINS_ALONE = "trains each client alone"
    OWN_COEFFICIENTS = "weighs the updates in its own way"
    TAKES_NO_FACTORS = "gives each update its whole weight by itself"
    COUNTS_LAST_UPDATES = "counts each client by its last update in every step"
    STEPS_WHEN_EMPTY = "takes a step in every round"
    RECEIVES_UPDATES = "works on each update as it arrives"
    NEEDS_ONE_SERVER = "assumes one server that hears from all clients"
    NEEDS_WHOLE_MODELS = "assumes that every job has the whole model"
    PROXIMAL = "adds a proximal term"
    NO_PROXIMAL_TERM = "has no place for a proximal term"
    ADAPTIVE_SERVER = "scales each update by those before it"
    STEPS_ITS_OWN_WAY = "does not simply add the merged update"

    # Of the topology
    NO_SINGLE_SERVER = "has no single server that combines all updates"
    HAS_EDGES = "puts edges between the clients and the cloud"
    HAS_CLUSTERS = "lets each client pick its model"
    SEVERAL_MODELS = "keeps several models and no global one"
    SERVERLESS = "lets clients mix their models without a server"

    # Of the capacity
    NARROWS = "gives some clients smaller models"
    SLICES = "cuts slices from the network"
    LOWERS_RANKS = "lowers the ranks of the adapters"
    FITS_WIDTHS = "chooses each job's width by that job's own steps"
    REFACTORS = "factors the adapters anew in each round"

    # Of the uploads
    CHANGES_UPLOADS = "acts on the one update that a client sends"
    COMPRESSES = "compresses the updates"
    ATTACKS = "makes some clients attack"
    POISONS_LABELS = "trains the attackers on false labels"
    FORGES_UPDATES = "lets each attacker forge its update"
    COPIES_UPDATES = "repeats what honest clients send"
    ROBUST = "makes the rule a robust one"
    PRIVATE = "turns privacy on"
    ADDS_NOISE = "adds noise for an epsilon"

    def where(self, key: str, *values: object) -> "Conditional":
        """Hold only where the key has one of the values or, with none given, any value that is true."""
        return Conditional(self, key, values)

    def unless(self, key: str, *values: object) -> "Conditional":
        """Hold except where the key has one of the values."""
        return Conditional(self, key, values, is_negated=True)


@dataclass(frozen=True)
class Conditional:
    """A trait that depends on one of the part's settings."""

    trait: Trait
    key: str
    values: tuple[object, ...]
    is_negated: bool = False

    def holds(self, value: object) -> bool:
        matches = value in self.values if self.values else bool(value)
        return matches != self.is_negated


Traits = tuple[Trait | Conditional, ...]
Causes = dict[Trait, str]
"""The traits that hold, each with the setting that brings it, such as `cohort.kind = buffered`."""

_CONSEQUENCES = {
    Trait.PERSONAL_LAYERS: Trait.NO_GLOBAL_MODEL,
    Trait.TRAINS_ALONE: Trait.NO_GLOBAL_MODEL,
    Trait.TAKES_NO_FACTORS: Trait.NO_STALENESS_FACTOR,
    Trait.ADAPTIVE_SERVER: Trait.STEPS_ITS_OWN_WAY,
}


def with_consequences(traits: Traits) -> Traits:
    """Return the traits, and those that follow from them. A consequence holds wherever its cause does."""
    consequences: list[Trait | Conditional] = []
    for declared in traits:
        if isinstance(declared, Trait):
            if declared in _CONSEQUENCES:
                consequences.append(_CONSEQUENCES[declared])
        elif declared.trait in _CONSEQUENCES:
            consequences.append(replace(declared, trait=_CONSEQUENCES[declared.trait]))
    return (*traits, *consequences)
