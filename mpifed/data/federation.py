"""A corpus spread over clients: whose rows are whose, and for what."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from mpifed import ragged
from mpifed.data.corpus import NOBODY, Corpus
from mpifed.data.labels.targets import leading_classes
from mpifed.data.leaks.copies import copies_at_unseen_clients, keep_copies_together
from mpifed.data.leaks.hold_out import hold_out, unseen_clients
from mpifed.data.leaks.identity import digest_of
from mpifed.data.partitions.base import deal
from mpifed.data.splits import LEFT_OUT, TEST, TRAIN, VALIDATION
from mpifed.data.tables.fitting import fit_columns
from mpifed.data.text.vocabulary import in_vocabulary, vocabulary_of
from mpifed.errors import BadInput
from mpifed.experiment.data import Images, Natural, Partition, Quadratic
from mpifed.experiment.schema import Experiment
from mpifed.ragged import Array, Groups
from mpifed.randomness import Purpose, derive, generator

TRAINED, VALIDATED = "samples/trained", "samples/validated"
_MAX_LABEL_COUNTS = 10**9
_VALUES_AT_ONCE = 2**18
_UNSEEN = max(TRAIN, VALIDATION, TEST, LEFT_OUT) + 1


@dataclass(frozen=True)
class Federation:
    corpus: Corpus
    names: Array
    train: Groups
    validation: Groups
    test: Groups
    unseen: Groups
    """All samples of the clients that never train. They have none in the other groups."""
    common_validation: Array
    common_test: Array
    shares: Array
    """Each client's weight in the true objective."""
    normalize: str
    standardization: tuple[Array, Array] = (np.zeros(()), np.ones(()))
    """The mean and deviation that standardize scaled inputs, shaped to broadcast over one sample."""
    trained_before: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The identities of other samples, on which `model.init` has been trained."""
    given_standardization: tuple[Array, Array] | None = None
    """That of `model.init`, which takes the place of measuring one."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.corpus.x.shape[1:]

    @property
    def has_test_samples(self) -> bool:
        return bool(len(self.test.rows) or len(self.common_test))

    @property
    def has_validation_samples(self) -> bool:
        return bool(len(self.validation.rows) or len(self.common_validation))

    @property
    def validation_rows(self) -> Array:
        return np.concatenate([self.validation.rows, self.common_validation])

    def used_samples(self) -> dict[str, Array]:
        """For a checkpoint: the identities of those that have shaped or chosen its model."""
        identity = self.corpus.identity
        trained = np.concatenate([identity[self.train.rows], self.trained_before])
        return {TRAINED: trained, VALIDATED: identity[self.validation_rows]}

    def sample_digests(self) -> dict[str, str]:
        """They tell another hold-out of the same samples, without telling what any of them is."""
        identity = self.corpus.identity
        return {"all": digest_of(identity), "trained": digest_of(identity[self.train.rows])}

    def label_counts(self, clients: Array) -> Array:
        classes = len(self.corpus.classes or ())
        if not classes:
            return np.zeros((len(clients), 0), np.int32)
        cells = ragged.owners(self.train.sizes[clients]) * classes + self.corpus.y[self.train.rows_of(clients)]
        return np.bincount(cells, minlength=len(clients) * classes).reshape(-1, classes).astype(np.int32)

    def split_digest(self) -> str:
        """Of who holds which labels for what, but not of the inputs."""
        digest = hashlib.sha256()
        for groups in (self.train, self.validation, self.test):
            for values in (groups.sizes, groups.rows, self.corpus.y[groups.rows] if self.corpus.classes else ()):
                digest.update(np.ascontiguousarray(values, np.int64).data)
        return digest.hexdigest()

    def measure_inputs(self) -> tuple[Array, Array]:
        """For `standardization`. It reads all training samples."""
        x, rows = self.corpus.x, self.train.rows
        if self.normalize == "none":
            return np.zeros(()), np.ones(())
        if self.given_standardization:
            return self.given_standardization
        origin = x[rows[0]].astype(np.float64)  # sums about a sample do not cancel
        total, squares = np.zeros_like(origin), np.zeros_like(origin)
        for piece in np.array_split(rows, -(-len(rows) * origin.size // _VALUES_AT_ONCE)):
            centred = x[piece] - origin
            total += centred.sum(axis=0)
            squares += np.einsum("i...,i...->...", centred, centred)
        mean, variance = (origin + total / len(rows), np.maximum(squares / len(rows) - (total / len(rows)) ** 2, 0))
        if self.normalize == "channel":
            axes = tuple(range(origin.ndim > 2, origin.ndim))
            pooled = mean.mean(axes, keepdims=True)
            mean, variance = pooled, (variance + (mean - pooled) ** 2).mean(axes, keepdims=True)
        return mean * self.corpus.scale, np.where(variance > 0, np.sqrt(variance) * self.corpus.scale, 1)


def with_partition_resolved(experiment: Experiment, corpus: Corpus) -> Experiment:
    """Data without clients of its own is dealt out evenly, unless the experiment says how."""
    if not isinstance(experiment.partition, Natural) or len(corpus.names):
        return experiment
    partition = experiment.partition.model_dump(exclude_none=True) | {"kind": "iid"}
    return Experiment(**dict(experiment) | {"partition": partition})


def federate(experiment: Experiment, corpus: Corpus, vocabulary: list[str] | None = None) -> Federation:
    """Text gets `vocabulary`, if a model that has been trained before brings one."""
    data, partition = experiment.data, experiment.partition
    seed = experiment.seed if partition.seed is None else partition.seed
    part = np.where(isinstance(data, Images) and data.pool, np.int8(TRAIN), corpus.split)
    order = np.argsort(corpus.owner, kind="stable")  # the same from every file format
    owner, names = _owners(partition, corpus, order[part[order] == TRAIN], seed)
    if len(names) * len(corpus.classes or ()) > _MAX_LABEL_COUNTS:
        raise BadInput(f"Clients times classes is over the limit of {_MAX_LABEL_COUNTS:,}. Use fewer of either.")

    def common(wanted: int) -> Array:
        return np.asarray(order[((part == wanted) & (owner == NOBODY))[order]])

    def own(wanted: int) -> Groups:
        rows = order[((part == wanted) & (owner != NOBODY))[order]]
        return Groups.by_owner(rows, owner[rows], len(names))

    if partition.test_fraction or partition.validation_fraction:
        hold_out(candidates := own(TRAIN), part, corpus, partition, seed)
        if partition.hold_out != "random":
            keep_copies_together(corpus, candidates.rows, part)
    if partition.unseen_fraction:
        is_unseen = np.isin(owner, unseen_clients(own(TRAIN).sizes, corpus, partition, seed))
        part[is_unseen & (part != LEFT_OUT)] = _UNSEEN
        if partition.hold_out != "random":
            part[copies_at_unseen_clients(corpus, own(TRAIN).rows, own(_UNSEEN).rows)] = LEFT_OUT
    train = own(TRAIN)
    weights = train.sizes if experiment.algorithm.weights == "samples" else train.sizes > 0
    if isinstance(data, Quadratic) and data.weights:
        weights = np.array(data.weights)
    _check_inputs(experiment, corpus)
    if "vocabulary" in corpus.encoding and (vocabulary or partition.holds_out):
        corpus = in_vocabulary(corpus, vocabulary or vocabulary_of(corpus, train.rows))
    return Federation(
        fit_columns(corpus, train.rows),
        names,
        train,
        own(VALIDATION),
        own(TEST),
        own(_UNSEEN),
        common(VALIDATION),
        common(TEST),
        weights / weights.sum(),
        data.normalize,
    )


def _check_inputs(experiment: Experiment, corpus: Corpus) -> None:
    data = experiment.data
    if data.normalize != "none" and (corpus.fields or "tokens" in corpus.encoding):
        raise BadInput("data.normalize is for one input of numbers, and these are text or several. Remove it.")
    if data.augmentation and (corpus.x.ndim not in (3, 4) or corpus.is_padded):
        raise BadInput(f"data.augment is for images, and a sample has shape {corpus.x.shape[1:]}. Remove it.")
    if data.augmentation == "reflect" and min(corpus.x.shape[-2:]) < 5:
        raise BadInput("data.augment = reflect needs images of at least 5 x 5. Set it to true.")
    if data.augmentation and len(corpus.target_shape) > 1:
        raise BadInput("data.augment would move the images away from their targets. Remove it.")


def _owners(partition: Partition, corpus: Corpus, rows: Array, seed: int) -> tuple[Array, Array]:
    if isinstance(partition, Natural):
        if partition.clients not in (None, len(corpus.names)):
            raise BadInput(
                f"partition.clients is {partition.clients}, but the data has {len(corpus.names)} clients of "
                "its own. Remove it, or set partition.kind = iid to deal the samples anew."
            )
        return corpus.owner, corpus.names
    labels, classes = np.zeros(len(rows), np.int64), 0
    if corpus.task == "classification":
        labels, classes = corpus.y[rows], corpus.outputs
    elif corpus.task in ("multilabel", "segmentation"):
        labels, classes = leading_classes(corpus.y[rows], corpus.task), corpus.outputs
    owner = np.full(len(corpus.y), NOBODY)
    owner[rows] = deal(partition, labels, classes, generator(derive(seed, Purpose.PARTITION)))
    return owner, np.arange(partition.clients).astype(f"S{len(str(partition.clients))}")
