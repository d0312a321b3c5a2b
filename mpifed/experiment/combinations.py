"""Which parts may be combined. It follows from their traits, and the manual's table is generated from this one."""

from typing import NamedTuple

from mpifed.errors import BadInput
from mpifed.experiment.traits import Causes, Trait


class Conflict(NamedTuple):
    first: Trait
    second: Trait
    cure: str = "Change one of them."


_IGNORES_COEFFICIENTS = "would ignore those coefficients. Remove that method, and scale the update in `train`."
_USE_A_PLAIN_ALGORITHM = "Use an algorithm such as fednova, fedavg or fedprox."
_NO_STATISTICS = "A loss during training would have none, so change one of them."
_OWN_STATISTICS = 'Remove the first. With model.personal = ["batch_norm"], each client keeps its own.'

CONFLICTS = (
    Conflict(Trait.NEEDS_SYNCHRONY, Trait.ASYNCHRONOUS),
    Conflict(Trait.FIXES_ROUND_LENGTH, Trait.ASYNCHRONOUS, "Use work.kind = epochs or steps."),
    Conflict(Trait.SCORES_GLOBAL_MODEL, Trait.NO_GLOBAL_MODEL, "Remove the first."),
    Conflict(Trait.MEASURES_GLOBAL_LOSS, Trait.PERSONAL_LAYERS, "There is no whole global model, so change one."),
    Conflict(Trait.CONTROL_VARIATES, Trait.ADAPTIVE_SOLVER, "Use local.kind = sgd."),
    Conflict(
        Trait.NEEDS_NORMALIZER,
        Trait.ADAPTIVE_SOLVER,
        'That has no normalizer. Set algorithm.normalize_by = "steps", or use local.kind = sgd.',
    ),
    Conflict(
        Trait.NEEDS_NORMALIZER,
        Trait.KEEPS_SOLVER_STATE,
        'That has no normalizer. Set algorithm.normalize_by = "steps", or algorithm.kind = fedavg.',
    ),
    Conflict(Trait.CONTROL_VARIATES, Trait.KEEPS_SOLVER_STATE, "Remove the second."),
    Conflict(Trait.SEVERAL_DESCENTS, Trait.KEEPS_SOLVER_STATE, "A client keeps only one state, so remove the second."),
    Conflict(Trait.NEEDS_QUORUM, Trait.PRIVATE, "Privacy must hide who takes part, so remove the first."),
    Conflict(Trait.READS_UPDATE_NORMS, Trait.OWN_SERVER_STEP),
    Conflict(Trait.READS_UPDATE_NORMS, Trait.PRIVATE, "Those norms are neither clipped nor noised, so change one."),
    Conflict(Trait.READS_UPDATE_NORMS, Trait.ROBUST, "One attacker could set the step's length, so change one."),
    Conflict(Trait.NO_PROXIMAL_TERM, Trait.PROXIMAL, "Set local.mu = 0."),
    Conflict(Trait.SENDS_MORE_VECTORS, Trait.CHANGES_UPLOADS, "Use an algorithm that sends one vector."),
    Conflict(Trait.SENDS_NOTHING, Trait.CHANGES_UPLOADS, "Remove the second."),
    Conflict(Trait.RECEIVES_UPDATES, Trait.PRIVATE, "The noise covers only their sum, so change one of them."),
    Conflict(Trait.RECEIVES_UPDATES, Trait.ROBUST, "It would act before the rule could reject one, so change one."),
    Conflict(Trait.TAKES_NO_FACTORS, Trait.PRIVATE, "Privacy weighs all updates alike, so change one of them."),
    Conflict(Trait.TAKES_NO_FACTORS, Trait.ROBUST, "Such a rule weighs all updates alike, so change one of them."),
    Conflict(Trait.NEEDS_ONE_SERVER, Trait.NO_SINGLE_SERVER),
    Conflict(Trait.STEPS_WHEN_EMPTY, Trait.NEEDS_QUORUM, "Remove the second."),
    Conflict(Trait.OWN_COEFFICIENTS, Trait.PRIVATE, f"Privacy {_IGNORES_COEFFICIENTS}"),
    Conflict(Trait.OWN_COEFFICIENTS, Trait.ROBUST, f"A robust rule {_IGNORES_COEFFICIENTS}"),
    Conflict(Trait.PRIVATE, Trait.ROBUST, "The noise is sized for a mean, so remove one of them."),
    Conflict(Trait.NO_SINGLE_SERVER, Trait.PRIVATE, "The noise is sized for one sum, so remove one of them."),
    Conflict(Trait.NO_SINGLE_SERVER, Trait.ROBUST, "Such a rule compares all updates, so remove one of them."),
    Conflict(Trait.NO_SINGLE_SERVER, Trait.SENDS_MORE_VECTORS, "Only the model travels here, so change one."),
    Conflict(Trait.NO_SINGLE_SERVER, Trait.SENDS_NOTHING, "Remove [topology]."),
    # This comes first, since the next cure is none without a server.
    Conflict(Trait.SERVERLESS, Trait.CHANGES_UPLOADS, "Clients send whole models there, so remove the second."),
    Conflict(Trait.NO_SINGLE_SERVER, Trait.COPIES_UPDATES, "Choose an attack in which each attacker acts alone."),
    Conflict(Trait.HAS_EDGES, Trait.OWN_COEFFICIENTS, "They say nothing of how the cloud weighs edges, so change one."),
    Conflict(Trait.HAS_EDGES, Trait.CHOOSES_BY_TRAINING, "Edge rounds are planned before any training, so change one."),
    Conflict(Trait.HAS_EDGES, Trait.READS_UPDATE_NORMS, "The cloud sees only the edges' models, so change one."),
    Conflict(Trait.HAS_CLUSTERS, Trait.KEEPS_SOLVER_STATE, "That would pass from one model to another, so change one."),
    Conflict(Trait.HAS_CLUSTERS, Trait.PERSONALIZES, "Its personal model is the one that it picks, so change one."),
    Conflict(Trait.HAS_CLUSTERS, Trait.PERSONAL_LAYERS, "It picks among whole models, so change one."),
    Conflict(Trait.HAS_CLUSTERS, Trait.KEEPS_CLIENT_STATE, "That would pass from one model to another, so change one."),
    Conflict(Trait.SEVERAL_MODELS, Trait.MEASURES_GLOBAL_LOSS),
    Conflict(Trait.SEVERAL_MODELS, Trait.CHOOSES_BY_TRAINING, "Use a cohort that is drawn at random."),
    Conflict(Trait.SEVERAL_MODELS, Trait.KEEPS_SAMPLE_WEIGHTS, "Each model's weights sum to 1, so remove the second."),
    Conflict(Trait.SERVERLESS, Trait.PERSONAL_LAYERS, "All layers are mixed there, so remove the second."),
    Conflict(Trait.SERVERLESS, Trait.CHOOSES_BY_LOSS, "Nobody holds the mean model, so change the cohort."),
    Conflict(Trait.SERVERLESS, Trait.OWN_SERVER_STEP, _USE_A_PLAIN_ALGORITHM),
    Conflict(Trait.SERVERLESS, Trait.PERSONALIZES, "Each client has one already, so change one of them."),
    Conflict(Trait.SERVERLESS, Trait.KEEPS_CLIENT_STATE, _USE_A_PLAIN_ALGORITHM),
    Conflict(Trait.NARROWS, Trait.PRIVATE, "A mean over few holders needs more noise, so remove one of them."),
    Conflict(Trait.NARROWS, Trait.ROBUST, "Such a rule compares whole updates, so remove one of them."),
    Conflict(Trait.NARROWS, Trait.NO_SINGLE_SERVER, "Only such a server knows who held what, so remove one of them."),
    Conflict(Trait.NARROWS, Trait.NEEDS_WHOLE_MODELS, _USE_A_PLAIN_ALGORITHM),
    Conflict(Trait.NARROWS, Trait.SENDS_MORE_VECTORS, _USE_A_PLAIN_ALGORITHM),
    Conflict(Trait.NARROWS, Trait.SENDS_NOTHING, _USE_A_PLAIN_ALGORITHM),
    Conflict(Trait.NARROWS, Trait.KEEPS_SOLVER_STATE, "That state is of one set of parameters, so remove the second."),
    Conflict(Trait.NARROWS, Trait.READS_UPDATE_NORMS, "They are of different parameters, so change one of them."),
    Conflict(Trait.NARROWS, Trait.COPIES_UPDATES, "Choose an attack in which each attacker acts alone."),
    Conflict(Trait.FITS_WIDTHS, Trait.COUPLES_STEPS),
    Conflict(Trait.REFACTORS, Trait.STEPS_ITS_OWN_WAY, "Remove [server], or choose another capacity.merge."),
    Conflict(Trait.REFACTORS, Trait.RECEIVES_UPDATES, "Choose another algorithm, or another capacity.merge."),
    Conflict(Trait.STATIC_NORM, Trait.PRIVATE, "They are measured on the data without noise, so remove the first."),
    Conflict(Trait.STATIC_NORM, Trait.NO_GLOBAL_MODEL, _OWN_STATISTICS),
    Conflict(Trait.STATIC_NORM, Trait.PERSONALIZES, _OWN_STATISTICS),
    Conflict(Trait.STATIC_NORM, Trait.SEVERAL_MODELS, "Remove the first."),
    Conflict(Trait.STATIC_NORM, Trait.SERVERLESS, "Remove the first."),
    Conflict(Trait.STATIC_NORM, Trait.MEASURES_GLOBAL_LOSS, _NO_STATISTICS),
    Conflict(Trait.STATIC_NORM, Trait.CHOOSES_BY_TRAINING, _NO_STATISTICS),
    Conflict(Trait.KEEPS_SAMPLE_WEIGHTS, Trait.PRIVATE, "Privacy uses no sample weights, so remove the first."),
    Conflict(Trait.KEEPS_SAMPLE_WEIGHTS, Trait.ROBUST, "Such a rule uses no sample weights, so remove the first."),
    Conflict(
        Trait.SCALES_BY_COHORT,
        Trait.PRIVATE,
        "Privacy must hide who takes part. Remove the first or, if it is algorithm.tau_eff, set it to a number, such "
        "as the effective steps that `mpifed plan` gives without [privacy].",
    ),
    Conflict(Trait.CHOOSES_BY_TRAINING, Trait.PRIVATE, "Such a choice has no epsilon. Use cohort.kind = poisson."),
    Conflict(
        Trait.COPIES_UPDATES,
        Trait.ADDS_NOISE,
        "One client would count several times, and no epsilon holds. Choose another attack, or remove the noise.",
    ),
    Conflict(
        Trait.CHOOSES_BY_VALIDATION,
        Trait.ADDS_NOISE,
        "Epsilon does not cover that choice. Remove it. stop.epsilon may end a run early.",
    ),
)


def refuse_conflicts(causes: Causes) -> None:
    """Raise BadInput for the first two traits that have no meaning together."""
    for first, second, cure in CONFLICTS:
        if first in causes and second in causes:
            raise BadInput(f"{causes[first]} {first.value}, and {causes[second]} {second.value}. {cure}")
