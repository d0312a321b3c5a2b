"""A corpus spread over clients: whose rows are whose, and what they are for."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from mpifed import ragged
from mpifed.data.arrays import has_colours_last
from mpifed.data.corpus import Corpus
from mpifed.data.leaks.hold_out import hold_out
from mpifed.data.leaks.identity import digest_of
from mpifed.data.ownership import Ownership
from mpifed.data.partitions.base import make_partition
from mpifed.data.splits import TEST, TRAIN, UNSEEN, VALIDATION
from mpifed.data.standardization import mean_and_deviation
from mpifed.data.tables.fitting import fit_columns
from mpifed.data.text.vocabulary import in_vocabulary, vocabulary_of
from mpifed.errors import BadInput
from mpifed.experiment.data import DataSettings
from mpifed.experiment.partition import PartitionSettings
from mpifed.experiment.schema import Experiment
from mpifed.ragged import Array, Groups

# The names of `used_samples` in a checkpoint.
TRAINED = "samples/trained"
VALIDATED = "samples/validated"

_MAX_LABEL_COUNTS = 10**9


@dataclass(frozen=True)
class Federation:
    """A run's clients, and the rows of the corpus that each of them holds."""

    corpus: Corpus
    names: Array
    train: Groups
    validation: Groups
    test: Groups
    unseen: Groups
    """All samples of the clients that never train. They have none in the other groups."""
    common_validation: Array
    common_test: Array
    """The test samples that belong to no client."""
    shares: Array
    """Each client's weight in the true objective."""
    normalize: str
    standardization: tuple[Array, Array] = (np.zeros(()), np.ones(()))
    """The mean and deviation that standardize scaled inputs, shaped to broadcast over one sample."""
    trained_before: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The identities of other samples, on which `model.init` has been trained."""
    given_standardization: tuple[Array, Array] | None = None
    """The standardization of `model.init`, which takes the place of measuring one."""
    unpacked: "Federation | None" = None
    """Under `data.pack`, the federation of the texts that these rows were cut from. Samples are known as its texts."""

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
        """Return the identities of the samples that have shaped or chosen the model, for its checkpoint."""
        if self.unpacked:
            return self.unpacked.used_samples()
        identity = self.corpus.identity
        trained = np.concatenate([identity[self.train.rows], self.trained_before])
        return {TRAINED: trained, VALIDATED: identity[self.validation_rows]}

    def sample_digests(self) -> dict[str, str]:
        """Return digests that tell another hold-out of the same samples, without telling what any sample is."""
        if self.unpacked:
            return self.unpacked.sample_digests()
        identity = self.corpus.identity
        return {"all": digest_of(identity), "trained": digest_of(identity[self.train.rows])}

    def split_digest(self) -> str:
        """Return a digest of who holds which rows and labels in each split. It does not cover the inputs."""
        if self.unpacked:
            return self.unpacked.split_digest()
        digest = hashlib.sha256()
        for groups in (self.train, self.validation, self.test):
            covered = [groups.sizes, groups.rows]
            if self.corpus.classes:
                covered.append(self.corpus.y[groups.rows])
            for values in covered:
                digest.update(np.ascontiguousarray(values, np.int64).data)
        return digest.hexdigest()

    def label_counts(self, clients: Array) -> Array:
        """Return how many training samples of each class these clients hold, with a row for each client."""
        classes = len(self.corpus.classes or ())
        if not classes:
            return np.zeros((len(clients), 0), np.int32)
        holders = ragged.owners(self.train.sizes[clients])
        labels = self.corpus.y[self.train.rows_of(clients)]
        counts = np.bincount(holders * classes + labels, minlength=len(clients) * classes)
        return counts.reshape(-1, classes).astype(np.int32)

    def measure_inputs(self) -> tuple[Array, Array]:
        """Return the value for `standardization`. It may read all training samples, so one rank does it for all."""
        if self.normalize == "none":
            return np.zeros(()), np.ones(())
        if self.given_standardization:
            return self.given_standardization
        return mean_and_deviation(self.corpus, self.train.rows, by_channel=self.normalize == "channel")


def with_partition_resolved(experiment: Experiment, corpus: Corpus) -> Experiment:
    """Return the experiment with the partition that applies, which may depend on whether the data names clients."""
    if len(corpus.names):
        return experiment
    partition = experiment.partition.for_data_without_clients()
    if partition is experiment.partition:
        return experiment
    return Experiment(**dict(experiment) | {"partition": partition})


def federate(experiment: Experiment, corpus: Corpus, vocabulary: list[str] | None = None) -> Federation:
    """Give the samples to clients, hold some out, and fit the encoding to those that are left to train on.

    Text gets `vocabulary`, if a model that has been trained before brings one.
    """
    data = experiment.data
    partition = experiment.partition
    seed = experiment.seed if partition.seed is None else partition.seed

    ownership, names = _assign(corpus, data, partition, seed)
    hold_out(ownership, corpus, partition, seed)
    train = ownership.by_client(TRAIN)

    _check_inputs(data, corpus)
    if "vocabulary" in corpus.encoding and (vocabulary or partition.holds_out):
        corpus = in_vocabulary(corpus, vocabulary or vocabulary_of(corpus, train.rows))
    return Federation(
        corpus=fit_columns(corpus, train.rows),
        names=names,
        train=train,
        validation=ownership.by_client(VALIDATION),
        test=ownership.by_client(TEST),
        unseen=ownership.by_client(UNSEEN),
        common_validation=ownership.common(VALIDATION),
        common_test=ownership.common(TEST),
        shares=shares_of(experiment, train.sizes),
        normalize=data.normalize,
    )


def _assign(corpus: Corpus, data: DataSettings, partition: PartitionSettings, seed: int) -> tuple[Ownership, Array]:
    """Return the samples as the partition gives them to clients, and the clients' names."""
    split = np.full(len(corpus.y), TRAIN, np.int8) if data.pools_test_samples else corpus.split.copy()
    # Some formats list samples client by client, and others mix them. This order is the same from all.
    order = np.argsort(corpus.owner, kind="stable")
    training_rows = order[split[order] == TRAIN]
    owner, names = make_partition(partition).assign(corpus, training_rows, seed)
    if len(names) * len(corpus.classes or ()) > _MAX_LABEL_COUNTS:
        raise BadInput(f"Clients times classes is over the limit of {_MAX_LABEL_COUNTS:,}. Use fewer of either.")
    return Ownership(owner, split, len(names), order), names


def shares_of(experiment: Experiment, sizes: Array) -> Array:
    """Return each client's weight in the objective, given how many samples it trains on."""
    if experiment.data.client_weights:
        weights = np.array(experiment.data.client_weights)
    elif experiment.algorithm.weights == "samples":
        weights = sizes
    else:
        weights = sizes > 0
    return np.asarray(weights / weights.sum())


def _check_inputs(data: DataSettings, corpus: Corpus) -> None:
    """Refuse to standardize or augment inputs for which that has no meaning."""
    if data.normalize != "none" and (corpus.fields or "tokens" in corpus.encoding):
        raise BadInput("data.normalize is for one input of numbers, and these are text or several. Remove it.")
    if not data.augmentation:
        return
    if corpus.x.ndim not in (3, 4) or corpus.is_padded:
        raise BadInput(f"data.augment is for images, and a sample has shape {corpus.x.shape[1:]}. Remove it.")
    if has_colours_last(corpus.x.shape[1:]):
        raise BadInput(
            f"data.augment would crop and flip the colours, since a sample has shape {corpus.x.shape[1:]}. "
            "Put the channels first, as numpy.moveaxis(x, -1, 1) does."
        )
    if data.augmentation == "reflect" and min(corpus.x.shape[-2:]) < 5:
        raise BadInput("data.augment = reflect needs images of at least 5 x 5. Set it to true.")
    if len(corpus.target_shape) > 1:
        raise BadInput("data.augment would move the images away from their targets. Remove it.")
