"""Settings that are each valid, but have no meaning together."""

import re
from collections.abc import Iterator

from mpifed.errors import BadInput
from mpifed.experiment.data import Images, Tabular
from mpifed.experiment.fields import changed_keys
from mpifed.experiment.learning import FedNova, Sgd
from mpifed.experiment.sections import Sections
from mpifed.experiment.timing import Buffered, PowerOfChoice, TimedWork, UniformCohort
from mpifed.experiment.uploads import is_robust


def check_combinations(experiment: Sections) -> None:
    for problems in (
        _data_problems,
        _solver_problems,
        _algorithm_problems,
        _schedule_problems,
        _personal_problems,
        _upload_problems,
        _privacy_problems,
        _run_problems,
    ):
        if problem := next(problems(experiment), None):
            raise BadInput(problem)


def _data_problems(experiment: Sections) -> Iterator[str]:
    data, partition, model = experiment.data, experiment.partition, experiment.model
    if partition.test_fraction + partition.validation_fraction >= 1:
        yield "partition.test_fraction and validation_fraction leave nothing to train on. Lower them."
    if isinstance(data, Images) and data.split and data.kind != "emnist":
        yield f"data.split chooses among EMNIST's sets and means nothing for {data.kind}. Remove it."
    if model.loss == "mse" and model.task not in (None, "regression"):
        yield f"model.loss = mse is for regression, and model.task is {model.task}. Remove one of them."
    if isinstance(data, Tabular):
        yield from _table_problems(data, model.task)
    for name in model.metrics:
        if not re.fullmatch(r"[\w@.+-]+", name):
            yield f"model.metrics has the name {name!r}. Use letters, digits and underscores."
    if data.kind == "quadratic":
        if model.kind != "linear" or set(changed_keys(model)) - {"init"}:
            yield "Quadratic data brings its own model and loss. Remove the [model] settings."
        if partition.kind != "natural" or set(changed_keys(partition)) - {"clients"}:
            yield "Quadratic data has one point a client, which cannot be split. Remove [partition]."
        if data.normalize != "none":
            yield "data.normalize would move the quadratics' optima. Remove it."
        if data.weights and experiment.algorithm.weights == "uniform":
            yield 'algorithm.weights = "uniform" would ignore data.weights. Remove one of them.'


def _table_problems(data: Tabular, task: str | None) -> Iterator[str]:
    if data.client and data.client_per_file:
        yield "data.client and data.client_per_file both name the clients. Keep one."
    if data.features and data.exclude:
        yield "data.features and data.exclude both choose the inputs. Keep one."
    if data.text and (others := {"features", "categorical", "missing"} & set(changed_keys(data))):
        yield f"data.text is the only input, so data.{min(others)} means nothing. Remove it."
    if data.text and task == "tokens" and "label" in changed_keys(data):
        yield "Under model.task = tokens, a text's target is its next token. Remove data.label, or model.task."


def _personal_problems(experiment: Sections) -> Iterator[str]:
    algorithm = experiment.algorithm
    if algorithm.kind == "local" and algorithm.finetune_steps:
        yield "Local-only training has a personal model already. Remove algorithm.finetune_steps."
    if experiment.partition.unseen_fraction and experiment.has_only_personal_models:
        yield "partition.unseen_fraction scores the global model, and this run has only personal ones. Remove it."
    if not (experiment.model.personal or algorithm.kind == "fedrep"):
        return
    if experiment.cohort.kind == "buffered":
        yield "Personal layers assume synchronous rounds. Use another cohort.kind than buffered."
    if experiment.run.gradient_norm or experiment.cohort.kind == "power_of_choice":
        name = "run.gradient_norm" if experiment.run.gradient_norm else "cohort.kind = power_of_choice"
        yield f"{name} measures the global model, and with personal layers there is no whole one. Remove either."


def _solver_problems(experiment: Sections) -> Iterator[str]:
    local = experiment.local
    if local.decay_rounds and local.decay_factor is None:
        yield "local.decay_rounds needs local.decay_factor. Set it, for instance to 0.1."
    if local.decay_rounds is None and local.decay_factor is not None:
        yield "local.decay_factor needs local.decay_rounds. List the rounds after which it applies."
    if local.decay_rounds and local.cosine_rounds:
        yield "local.decay_rounds and local.cosine_rounds are two schedules. Keep one."
    if isinstance(local, Sgd) and local.nesterov and not local.momentum:
        yield "local.nesterov needs local.momentum above 0. Set it."


def _algorithm_problems(experiment: Sections) -> Iterator[str]:
    algorithm, local, kind = experiment.algorithm, experiment.local, experiment.algorithm.kind
    if kind == "fedprox" and not local.mu:
        yield "FedProx with local.mu = 0 is FedAvg. Set local.mu, or algorithm.kind = fedavg."
    if kind == "fedavg" and local.mu:
        yield "FedAvg with local.mu above 0 is FedProx. Set local.mu = 0, or algorithm.kind = fedprox."
    if kind in ("pfedme", "perfedavg", "ditto", "local") and local.mu:
        yield f"{kind} has no proximal term of local.mu's kind. Set local.mu = 0."
    if kind == "local" and (experiment.server.kind != "sgd" or changed_keys(experiment.server)):
        yield "Local-only training has no server step. Remove the [server] settings."
    clock = experiment.clock
    if kind == "local" and (clock.uplink_mbps or clock.downlink_mbps or clock.latency_seconds):
        yield "Local-only training sends nothing. Remove the links and the latency from [clock]."
    if local.kind == "adamw":
        if kind == "scaffold" or (isinstance(algorithm, FedNova) and algorithm.variance_reduction):
            yield "Control variates need a solver that sums gradients, and AdamW does not. Use local.kind = sgd."
        if isinstance(algorithm, FedNova) and algorithm.normalize_by == "solver":
            yield 'AdamW has no normalizer. Set algorithm.normalize_by = "steps", or use local.kind = sgd.'


def _schedule_problems(experiment: Sections) -> Iterator[str]:
    cohort = experiment.cohort
    if isinstance(cohort, UniformCohort) and (cohort.keep or 0) > cohort.size:
        yield f"cohort.keep is {cohort.keep}, more than cohort.size, {cohort.size}. Lower it."
    if isinstance(cohort, PowerOfChoice) and cohort.size > cohort.candidates:
        yield f"cohort.size is {cohort.size}, more than cohort.candidates, {cohort.candidates}. Lower it."
    if experiment.stop.by_validation and not experiment.run.eval_every:
        yield f"stop.{experiment.stop.by_validation[0]} needs evaluations. Set run.eval_every above 0."
    if isinstance(cohort, Buffered):
        if cohort.buffer > cohort.concurrency:
            yield f"cohort.buffer is {cohort.buffer}, more than cohort.concurrency, {cohort.concurrency}. Lower it."
        if isinstance(experiment.work, TimedWork):
            yield (
                f"work.kind = {experiment.work.kind} fixes a round's length, but a buffered round ends when "
                "its buffer fills. Use work.kind = epochs or steps."
            )
    if experiment.run.cuda_aware and experiment.run.device == "cpu":
        yield "run.cuda_aware means nothing with run.device = cpu. Remove one of them."


def _upload_problems(experiment: Sections) -> Iterator[str]:
    byzantine, aggregator, algorithm = experiment.byzantine, experiment.aggregator, experiment.algorithm
    in_use = experiment.sections_on_uploads
    reduces_variance = isinstance(algorithm, FedNova) and algorithm.variance_reduction
    if in_use and (algorithm.kind in ("scaffold", "feddyn") or reduces_variance):
        name = "Variance reduction" if reduces_variance else f"algorithm.kind = {algorithm.kind}"
        yield f"{name} sends a second vector, which [{in_use[0]}] would not cover. Use fedavg or plain fednova."
    if in_use and algorithm.kind == "local":
        yield f"Local-only training sends nothing. Remove [{in_use[0]}]."
    if byzantine.kind != "none" and (byzantine.count is None) == (byzantine.clients is None):
        yield f"byzantine.kind = {byzantine.kind} needs to know who attacks. Set either byzantine.count or clients."
    if "compression" in in_use and experiment.compression.error_feedback and experiment.cohort.kind == "buffered":
        yield "compression.error_feedback assumes synchronous rounds. Remove it, or use another cohort.kind."
    if aggregator.tolerate is None and (aggregator.mixing or aggregator.kind in ("trimmed_mean", "krum", "multi_krum")):
        name = "aggregator.mixing" if aggregator.mixing else f"aggregator.kind = {aggregator.kind}"
        yield f"{name} needs aggregator.tolerate. Set it to the number of attackers to expect in a round."
    if "privacy" in in_use and is_robust(aggregator):
        yield "The noise of [privacy] is sized for a mean, and not for a robust rule. Remove it, or [aggregator]."
    if {"privacy", "aggregator"} & set(in_use) and not getattr(experiment.cohort, "renormalize", True):
        yield "Privacy and robust rules use no sample weights, so cohort.renormalize means nothing. Remove it."


def _privacy_problems(experiment: Sections) -> Iterator[str]:
    privacy, algorithm, stop = experiment.privacy, experiment.algorithm, experiment.stop
    if stop.epsilon and not privacy.adds_noise:
        yield "stop.epsilon needs noise. Set privacy.clip_norm and a privacy.noise_multiplier above 0."
    if privacy.clip_norm is None:
        yield from (f"privacy.{key} needs privacy.clip_norm. Set it." for key in changed_keys(privacy))
        return
    if (privacy.noise_multiplier is None) == (privacy.epsilon is None):
        yield "Set either privacy.noise_multiplier or privacy.epsilon. A multiplier of 0 only clips."
    if isinstance(algorithm, FedNova) and isinstance(algorithm.tau_eff, str):
        yield (
            f'algorithm.tau_eff = "{algorithm.tau_eff}" depends on who takes part, which privacy must hide. Set it to '
            "a number, such as the effective steps that `mpifed plan` gives without [privacy]."
        )
    if algorithm.normalizes and not isinstance(algorithm, FedNova):
        yield "algorithm.normalize_by scales the step by who takes part, which privacy must hide. Remove it."
    if privacy.clip_quantile and privacy.correlation:
        yield "privacy.clip_quantile is accounted for with independent noise only. Remove it, or privacy.correlation."
    if (privacy.noise_cohort is None) != (privacy.noise_population is None):
        yield "privacy.noise_cohort and privacy.noise_population go together. Set both."
    if (privacy.noise_cohort or 0) > (privacy.noise_population or 0):
        yield "privacy.noise_cohort is larger than privacy.noise_population. Lower it."
    if privacy.noise_cohort and privacy.correlation:
        yield "privacy.noise_cohort counts on amplification, which correlated noise lacks. Remove one of them."
    if experiment.cohort.needs_training:
        yield f"cohort.kind = {experiment.cohort.kind} may choose by the data, so it has no epsilon. Use poisson."
    if privacy.adds_noise and experiment.byzantine.kind in ("alie", "ipm"):
        yield (
            f"Under byzantine.kind = {experiment.byzantine.kind}, the attackers repeat what honest clients send, so "
            "one client counts several times and no epsilon holds. Choose another attack, or remove the noise."
        )
    if privacy.adds_noise and stop.by_validation:
        yield f"With stop.{stop.by_validation[0]}, the run's length would depend on the data. Use stop.epsilon instead."


def _run_problems(experiment: Sections) -> Iterator[str]:
    run = experiment.run
    if run.precision != "full" and run.dtype != "float32":
        yield f"run.precision = {run.precision} rounds float32, and run.dtype is {run.dtype}. Remove one of them."
    if run.precision == "bfloat16" and run.engine not in ("auto", "single"):
        yield f"The {run.engine} engine has no bfloat16. Set run.engine = auto, or another run.precision."
    if run.keep_best and experiment.has_only_personal_models:
        yield "run.keep_best keeps the global model, and this run has only personal ones. Use stop.patience."
    if run.keep_best and experiment.privacy.adds_noise:
        yield "run.keep_best would choose a model by the clients' data, which epsilon does not cover. Remove it."
